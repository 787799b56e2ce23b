package braceotel

import (
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
)

// instruments are the metrics that count events. Their names and units are a
// promise to users, and pinned by a test.
type instruments struct {
	callDuration, attemptDuration, waitDuration, queueDuration metric.Float64Histogram

	calls, timeouts, fallbacks, transitions metric.Int64Counter
	retriesMade, retriesWithheld            metric.Int64Counter
	hedgesMade, hedgesWithheld              metric.Int64Counter
	refusals, observedRefusals              metric.Int64Counter
	throttled, ejections, lateFailures      metric.Int64Counter
	savedCalls, dedupRequests               metric.Int64Counter
}

func newInstruments(meter metric.Meter) instruments {
	counter := func(name, unit, description string) metric.Int64Counter {
		return handled(meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description)))
	}
	histogram := func(name, description string) metric.Float64Histogram {
		return handled(meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description),
			metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60)))
	}
	return instruments{
		calls:            counter("brace.calls", "{call}", "Calls that have ended."),
		savedCalls:       counter("brace.saved_calls", "{call}", "Calls that succeeded only through a retry, a hedge or another endpoint."),
		lateFailures:     counter("brace.late_failures", "{call}", "Calls that counted as successes, and whose body or stream then failed."),
		callDuration:     histogram("brace.call.duration", "Time of a call, with all its attempts and pauses."),
		attemptDuration:  histogram("brace.attempt.duration", "Time of one attempt."),
		timeouts:         counter("brace.attempt.timeouts", "{attempt}", "Attempts that ran out of their own time."),
		throttled:        counter("brace.attempt.throttled", "{attempt}", "Attempts that the dependency answered by asking for less."),
		retriesMade:      counter("brace.retries.made", "{retry}", "Retries, by why the attempt before failed."),
		retriesWithheld:  counter("brace.retries.withheld", "{retry}", "Failures that were not retried, by why not."),
		hedgesMade:       counter("brace.hedges.made", "{hedge}", "Hedges sent."),
		hedgesWithheld:   counter("brace.hedges.withheld", "{hedge}", "Hedges that were due, but not sent."),
		refusals:         counter("brace.refusals", "{refusal}", "Calls, retries and hedges that a policy did not let run."),
		observedRefusals: counter("brace.observe_only.refusals", "{refusal}", "What a policy that only observes would have refused."),
		fallbacks:        counter("brace.fallbacks", "{fallback}", "Fallbacks, by their own outcome and why the call failed."),
		transitions:      counter("brace.breaker.transitions", "{transition}", "Changes of a breaker's state."),
		waitDuration:     histogram("brace.bulkhead.wait.duration", "Time that a queued call waited until it got its permit."),
		ejections:        counter("brace.endpoint.ejections", "{ejection}", "Times that an endpoint was taken out of service."),
		queueDuration:    histogram("brace.queue.duration", "Time that an attempt waited in any queue until it got its permit, by why it had to."),
		dedupRequests:    counter("brace.dedup.requests", "{request}", "Requests that a server checked for an idempotency key's earlier use."),
	}
}

// handled reports err the way OpenTelemetry does, whose instruments can be used
// in spite of one.
func handled[T any](v T, err error) T {
	if err != nil {
		otel.Handle(err)
	}
	return v
}
