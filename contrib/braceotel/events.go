package braceotel

import (
	"cmp"
	"context"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/brace-go/brace"
)

// observe is the subject's [brace.Observer].
func (s *subject) observe(ctx context.Context, e brace.Event) {
	why, whose := labels{reason: e.Reason}, labels{reason: e.Reason, priority: band(e.Priority)}
	switch e.Kind {
	case brace.EventCall:
		s.add(ctx, s.calls, 1, labels{outcome: e.Outcome.String(), reason: cmp.Or(e.Reason, "none")})
		s.record(ctx, s.callDuration, e.Duration, labels{outcome: e.Outcome.String()})
		if e.Saved {
			s.add(ctx, s.savedCalls, 1, labels{})
		}
	case brace.EventAttempt:
		s.record(ctx, s.attemptDuration, e.Duration, labels{outcome: e.Outcome.String()})
	case brace.EventQueued:
		if e.Reason == "" { // It is a bulkhead's queue.
			whose.reason = "bulkhead_full"
			s.record(ctx, s.waitDuration, e.Duration, labels{})
		}
		s.record(ctx, s.queueDuration, e.Duration, whose)
	case brace.EventTimeout:
		s.note(ctx, e, s.timeouts, labels{})
	case brace.EventThrottled:
		s.note(ctx, e, s.throttled, labels{})
	case brace.EventLateFailure:
		s.note(ctx, e, s.lateFailures, why)
	case brace.EventRetry:
		s.note(ctx, e, s.retriesMade, why)
	case brace.EventRetryWithheld:
		s.note(ctx, e, s.retriesWithheld, why)
	case brace.EventHedge:
		s.note(ctx, e, s.hedgesMade, labels{})
	case brace.EventHedgeWithheld:
		s.note(ctx, e, s.hedgesWithheld, why)
	case brace.EventRefusal:
		s.note(ctx, e, s.refusals, whose)
	case brace.EventWouldRefuse:
		s.note(ctx, e, s.observedRefusals, whose)
	case brace.EventFallback:
		s.note(ctx, e, s.fallbacks, labels{outcome: e.Outcome.String(), reason: e.Reason})
	case brace.EventEndpointEjected:
		s.note(ctx, e, s.ejections, labels{})
	case brace.EventStateChange:
		s.note(ctx, e, s.transitions, labels{from: e.From.String(), to: e.To.String()})
	}
}

// band sorts all priorities into four values. Normal is the empty one, so a service
// that sets no priority has no such attribute.
func band(p brace.Priority) string {
	switch {
	case p <= brace.PriorityBackground:
		return "background"
	case p < brace.PriorityNormal:
		return "low"
	case p < brace.PriorityCritical:
		return ""
	default:
		return "critical"
	}
}

// note counts e and adds it to the caller's span. It leaves out the error's
// text, which may hold a key or a body.
func (s *subject) note(ctx context.Context, e brace.Event, counter metric.Int64Counter, l labels) {
	s.add(ctx, counter, 1, l)
	span := trace.SpanFromContext(ctx)
	if !span.IsRecording() {
		return
	}
	attrs := l.attributes(keyDependency.String(validText(e.Dependency)))
	if e.Member != "" {
		attrs = append(attrs, keyMember.String(validText(e.Member)))
	}
	if e.Attempt != 0 {
		attrs = append(attrs, keyAttempt.Int(e.Attempt))
	}
	if e.Duration != 0 {
		attrs = append(attrs, keyDuration.Float64(e.Duration.Seconds()))
	}
	span.AddEvent("brace."+e.Kind.String(), trace.WithAttributes(attrs...))
}
