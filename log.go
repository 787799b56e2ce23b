package brace

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/brace-go/brace/internal/validate"
)

const (
	logEvery     = 10 * time.Second
	maxLogTopics = 4096
)

// LogObserver returns an [Observer] that writes to logger. It logs every change
// of a breaker's state or fleet, of an endpoint, or of whether calls are paced.
// Other trouble is logged once in 10 seconds for each dependency, kind and reason,
// with the number of events left out since the last such line in "suppressed". Calls,
// attempts and waits are not logged. Retries, hedges, throttled attempts and recoveries
// are at level Info, settings that were applied at Debug, and the rest at Warn.
//
// It never logs the text of an error from fn, which may hold a key or a body.
func LogObserver(logger *slog.Logger) Observer {
	validate.Must(check.Want(logger != nil, "LogObserver's logger", "nil", "a logger, such as slog.Default()"))
	l := &eventLog{logger: logger, topics: make(map[logTopic]logged)}
	return l.observe
}

type eventLog struct {
	logger *slog.Logger
	mu     sync.Mutex
	topics map[logTopic]logged
}

type logTopic struct {
	dependency string
	kind       EventKind
	reason     string
}

type logged struct {
	at      time.Time
	leftOut int
}

func (l *eventLog) observe(ctx context.Context, e Event) {
	if e.Kind == EventCall || e.Kind == EventAttempt || e.Kind == EventQueued {
		return
	}
	level := levelOf(e)
	if !l.logger.Enabled(ctx, level) {
		return
	}

	attrs := append(make([]slog.Attr, 0, 6), slog.String("dependency", e.Dependency))
	if e.Member != "" {
		attrs = append(attrs, slog.String("member", e.Member))
	}
	switch e.Kind {
	case EventStateChange:
		attrs = append(attrs, slog.String("from", e.From.String()), slog.String("to", e.To.String()))
	case EventFleetLost:
		attrs = append(attrs, slog.Any("error", e.Err))
	case EventEndpointEjected, EventEndpointRestored:
		attrs = append(attrs, slog.String("endpoint", e.Endpoint))
	case EventPaceChange:
		attrs = append(attrs, slog.Float64("per_second", e.Pace))
	case EventFleetRejoined:
	default:
		leftOut, due := l.admit(logTopic{e.Dependency, e.Kind, e.Reason})
		if !due {
			return
		}
		attrs = append(appendDetails(attrs, e), slog.Int("suppressed", leftOut))
	}
	l.logger.LogAttrs(ctx, level, "brace: "+e.Kind.String(), attrs...)
}

func levelOf(e Event) slog.Level {
	switch e.Kind {
	case EventRetry, EventHedge, EventThrottled, EventFleetRejoined, EventEndpointRestored:
		return slog.LevelInfo
	case EventStateChange:
		if e.To != StateOpen {
			return slog.LevelInfo
		}
	case EventPaceChange:
		if e.Pace == 0 {
			return slog.LevelInfo
		}
	case EventUpdate:
		if e.Err == nil {
			return slog.LevelDebug // Some services apply their settings every few seconds.
		}
	}
	return slog.LevelWarn
}

func appendDetails(attrs []slog.Attr, e Event) []slog.Attr {
	if e.Reason != "" {
		attrs = append(attrs, slog.String("reason", e.Reason))
	}
	if e.Priority != PriorityNormal {
		attrs = append(attrs, slog.String("priority", e.Priority.String()))
	}
	if e.Attempt != 0 {
		attrs = append(attrs, slog.Int("attempt", e.Attempt))
	}
	if e.Duration != 0 {
		attrs = append(attrs, slog.Duration("duration", e.Duration))
	}
	return attrs
}

// admit reports whether topic is due for a line. Topics past the table's limit
// share one allowance.
func (l *eventLog) admit(topic logTopic) (leftOut int, due bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	last, ok := l.topics[topic]
	if !ok && len(l.topics) >= maxLogTopics {
		topic = logTopic{}
		last = l.topics[topic]
	}
	now := time.Now()
	if now.Sub(last.at).Abs() < logEvery {
		last.leftOut++
		l.topics[topic] = last
		return 0, false
	}
	l.topics[topic] = logged{at: now}
	return last.leftOut, true
}
