package braceotel

import (
	"context"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
)

// Attribute keys. Renaming one breaks users' dashboards.
const (
	keyDependency attribute.Key = "brace.dependency"
	keyHandler    attribute.Key = "brace.handler"
	keyOutcome    attribute.Key = "brace.outcome"
	keyReason     attribute.Key = "brace.reason"
	keyState      attribute.Key = "brace.state"
	keyFrom       attribute.Key = "brace.from"
	keyTo         attribute.Key = "brace.to"
	keyPriority   attribute.Key = "brace.priority"

	// These are unbounded, so only span events have them.
	keyMember   attribute.Key = "brace.member"
	keyAttempt  attribute.Key = "brace.attempt"
	keyDuration attribute.Key = "brace.duration"
)

// labels are a measurement's attributes besides its subject's name. Each comes
// from a small fixed set, or is empty and left out.
type labels struct{ outcome, reason, state, from, to, priority string }

func (l labels) attributes(first ...attribute.KeyValue) []attribute.KeyValue {
	for _, kv := range [...]attribute.KeyValue{
		keyOutcome.String(l.outcome), keyReason.String(l.reason), keyState.String(l.state), keyFrom.String(l.from), keyTo.String(l.to),
		keyPriority.String(l.priority),
	} {
		if kv.Value.AsString() != "" {
			first = append(first, kv)
		}
	}
	return first
}

// A subject is what a set of series is about: a dependency, a group or a handler.
type subject struct {
	*instruments
	id     attribute.KeyValue
	source atomic.Pointer[source] // nil if there are no gauges
	cache  sync.Map               // labels to *options
}

// options are built once for each set of labels, so that measuring allocates nothing.
type options struct {
	add     []metric.AddOption
	record  []metric.RecordOption
	observe []metric.ObserveOption
}

func (s *subject) options(l labels) *options {
	if o, ok := s.cache.Load(l); ok {
		return o.(*options)
	}
	set := metric.WithAttributeSet(attribute.NewSet(l.attributes(s.id)...))
	o := &options{[]metric.AddOption{set}, []metric.RecordOption{set}, []metric.ObserveOption{set}}
	s.cache.Store(l, o)
	return o
}

func (s *subject) add(ctx context.Context, counter metric.Int64Counter, n int64, l labels) {
	counter.Add(ctx, n, s.options(l).add...)
}

func (s *subject) record(ctx context.Context, histogram metric.Float64Histogram, d time.Duration, l labels) {
	histogram.Record(ctx, d.Seconds(), s.options(l).record...)
}

// shared reports whether s stands for all the names past the limit.
func (s *subject) shared() bool { return s.id.Value.AsString() == otherName }

// validText is for users' text: one attribute that is not UTF-8 fails a whole export.
func validText(s string) string { return strings.ToValidUTF8(s, "\uFFFD") }
