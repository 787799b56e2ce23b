package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/brace-go/brace"
)

// timeline prints events in words. A service would use brace.LogObserver.
type timeline struct {
	out   io.Writer
	start time.Time
}

func newTimeline(out io.Writer) timeline { return timeline{out, time.Now()} }

func (t timeline) observe(_ context.Context, e brace.Event) {
	switch e.Kind {
	case brace.EventAttempt:
		if e.Reason == "error" {
			t.line("  attempt %d failed: %v", e.Attempt, e.Err)
		}
	case brace.EventTimeout:
		t.line("  attempt %d timed out after %v", e.Attempt, e.Duration)
	case brace.EventRetry:
		t.line("  retrying in %v", e.Duration.Round(time.Millisecond))
	case brace.EventRetryWithheld:
		t.line("  giving up: %s", e.Reason)
	case brace.EventRefusal:
		t.line("  not sent: %s", e.Reason)
	case brace.EventStateChange:
		t.line("  breaker %s", map[brace.State]string{
			brace.StateOpen:     "opens: calls now fail at once",
			brace.StateHalfOpen: "half-open: one probe goes out",
			brace.StateClosed:   "closes: the probe succeeded",
		}[e.To])
	}
}

func (t timeline) heading(format string, args ...any) {
	fmt.Fprintf(t.out, "\n== %s\n", fmt.Sprintf(format, args...))
}

func (t timeline) line(format string, args ...any) {
	fmt.Fprintf(t.out, "%6.2fs  %s\n", time.Since(t.start).Seconds(), fmt.Sprintf(format, args...))
}

func (t timeline) totals(s brace.Stats) {
	t.heading("totals")
	fmt.Fprintf(t.out, "client: %d calls, %d attempts, %d retries, %d timeouts, %d refusals, %d fallbacks\n",
		s.Calls, s.Attempts, s.Retries, s.Timeouts, s.Refusals, s.Fallbacks)
}
