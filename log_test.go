package brace_test

import (
	"errors"
	"log/slog"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func logInto(out *strings.Builder, level slog.Level) brace.Observer {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return brace.LogObserver(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: withoutTime})))
}

func TestAnOutageDoesNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := newDependency(t, brace.Config{Observers: []brace.Observer{logInto(&out, slog.LevelInfo)}})
		repeat(t.Context(), 100, d, succeed)
		assert.Empty(t, out.String())

		d.Breaker().ForceOpen()
		repeat(t.Context(), 10_000, d, explode)
		time.Sleep(10 * time.Second)
		repeat(t.Context(), 10_000, d, explode)
		assert.Equal(t, `level=WARN msg="brace: state_change" dependency=payments from=closed to=open
level=WARN msg="brace: refusal" dependency=payments reason=breaker_open suppressed=0
level=WARN msg="brace: refusal" dependency=payments reason=breaker_open suppressed=9999
`, out.String())
	})
}

func TestEveryStateChangeIsLogged(t *testing.T) {
	for level, lines := range map[slog.Level]int{slog.LevelInfo: 100, slog.LevelWarn: 50} {
		var out strings.Builder
		b := newDependency(t, brace.Config{Observers: []brace.Observer{logInto(&out, level)}}).Breaker()
		for range 50 {
			b.ForceOpen()
			b.Reset()
		}
		assert.Equal(t, lines, strings.Count(out.String(), "state_change"))
	}
}

func TestTheLogHoldsNoKeyOrErrorText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts", Observers: []brace.Observer{logInto(&out, slog.LevelDebug)}}})
		ctx := brace.WithIdempotencyKey(t.Context(), "secret-key")
		_, _ = brace.GetOr(ctx, g.For("a\nb"), yielding(0, scripted(hang, returning(errors.New("secret body"))).run), brace.Value(1))
		for _, part := range []string{"brace: timeout", "brace: retry", "brace: retry_withheld", "brace: fallback", `member="a\nb"`, "attempt=1 duration=5s"} {
			assert.Contains(t, out.String(), part)
		}
		assert.NotContains(t, out.String(), "secret")
	})
}

func TestTheLogsMemoryOfTopicsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		observe := logInto(&out, slog.LevelInfo)
		for i := range 100_000 {
			observe(t.Context(), brace.Event{Kind: brace.EventRefusal, Dependency: strconv.Itoa(i)})
		}
		assert.Equal(t, 4096+1, strings.Count(out.String(), "\n"))
	})
}

func TestLosingAndRejoiningTheFleetIsLogged(t *testing.T) {
	var out strings.Builder
	observe := logInto(&out, slog.LevelInfo)
	observe(t.Context(), brace.Event{Kind: brace.EventFleetLost, Dependency: "payments", Err: errBoom})
	observe(t.Context(), brace.Event{Kind: brace.EventFleetRejoined, Dependency: "payments"})
	assert.Regexp(t, `(?s)WARN msg="brace: fleet_lost" dependency=payments error=boom\n.*INFO msg="brace: fleet_rejoined"`, out.String())
}
