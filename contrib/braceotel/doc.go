// Package braceotel reports what brace does as OpenTelemetry metrics and span
// events.
//
// Make one [Telemetry], and call its constructors in place of brace's, or give a
// whole registry to [Telemetry.Watch]:
//
//	telemetry := braceotel.NewTelemetry(braceotel.Config{})
//	payments, err := telemetry.New(brace.Config{Name: "payments"})
//
// The directory monitoring has Prometheus alert rules and a Grafana dashboard. They
// expect the exporter's default names, in which dots become underscores, counters end
// in _total, and times in _seconds.
//
// # Metrics
//
// Names, units and attributes are as stable as the API. Each metric has the
// attribute brace.dependency, except the last, which has brace.handler. The other
// attributes are in brackets, without their prefix "brace.".
//
//	brace.calls                    counter    calls that have ended [outcome, reason]
//	brace.call.duration            histogram  a call, with all attempts and pauses [outcome]
//	brace.saved_calls              counter    calls that succeeded only through a retry, a hedge or another endpoint
//	brace.late_failures            counter    successful calls whose body or stream then failed [reason]
//	brace.attempt.duration         histogram  one attempt; its count is the load that was sent [outcome]
//	brace.attempt.timeouts         counter    attempts that ran out of their own time
//	brace.attempt.time_limit       gauge      the next attempt's timeout
//	brace.attempt.throttled        counter    attempts that the dependency throttled
//	brace.retries.made             counter    retries, counted as their pause starts [reason of the failure]
//	brace.retries.withheld         counter    failures that were not retried [reason why not]
//	brace.retry_budget.left        level      retries that the budget would allow now
//	brace.refusals                 counter    calls, retries and hedges that did not run [reason, priority]
//	brace.observe_only.refusals    counter    what an ObserveOnly policy would refuse [reason, priority]
//	brace.breaker.state            level      1 for the current state, 0 for the others [state]
//	brace.breaker.transitions      counter    changes of state [from, to]
//	brace.breaker.forced           level      1 while the breaker, or one of a group's, is forced
//	brace.breaker.fleet_lost       level      1 while the breaker cannot reach its fleet
//	brace.rate_limit.pace          gauge      attempts a second that the slowest known or learned quota allows
//	brace.rate_limit.pause         gauge      what is left of the longest pause that holds a quota's calls back
//	brace.waiting                  level      calls that wait for the pace, the breaker or the budget
//	brace.queue.duration           histogram  a wait in any queue that ended in a permit [reason, priority]
//	brace.bulkhead.in_use          level      calls that hold a permit
//	brace.bulkhead.limit           level      permits in all
//	brace.bulkhead.waiting         level      calls in its queue
//	brace.bulkhead.wait.duration   histogram  the wait there of an attempt that got its permit
//	brace.adaptive_limit.in_use    level      calls in flight under it; 0 if the chain has none
//	brace.adaptive_limit.limit     level      the limit; absent while it limits nothing
//	brace.adaptive_limit.waiting   level      calls in its queue; absent likewise
//	brace.endpoints                level      endpoints that are active, standby or ejected [state]
//	brace.endpoint.ejections       counter    times that an endpoint was taken out of service
//	brace.hedges.made              counter    hedges sent
//	brace.hedges.withheld          counter    hedges that were due, but not sent [reason]
//	brace.fallbacks                counter    fallbacks [their own outcome, the call's reason]
//	brace.group.members            level      keys that a group remembers
//	brace.group.open_members       level      keys whose breaker is not closed
//	brace.dedup.requests           counter    keyed requests that a server received [outcome]
//
// A level is an up-down counter that is read at each collection. Like a gauge, it
// is absent if the chain lacks its policy. Times are in seconds, and histograms
// have buckets from 1 ms to 60 s, which an SDK view can change.
//
// A group is one dependency, with its members' counts added up. Its bulkhead is the
// overall cap, and it has no state or adaptive limit. Its budget is the least of its
// members', its pace the slowest, and its time limit and pause the longest.
//
// The default breaker of [brace.New] is never half-open: through an outage it is open,
// and lets samples through. A disabled breaker is closed, unless it is forced.
//
// # Attributes
//
// No attribute of a metric holds a key, quota, tenant, address or error text.
//
//   - outcome is success (also a proper "no", such as a 404), failure, or neutral
//     (refused, throttled, or the caller left). For dedup it is a [dedup.Outcome].
//   - reason is a [brace.Event.Reason], or none for a call without an error. For a
//     wait it names the queue: bulkhead_full, overloaded, rate_limited, breaker_open,
//     or policy for one of your own.
//   - state, from and to are closed, open or half-open for a breaker.
//   - priority is background up to [brace.PriorityBackground], low for the other
//     negative ones, and critical from [brace.PriorityCritical] on. It is absent for
//     the normal ones between.
//
// # Span events
//
// The package starts no span. It adds these events to the one in the caller's
// context: brace.retry, brace.retry_withheld, brace.timeout, brace.throttled,
// brace.late_failure, brace.refusal, brace.would_refuse, brace.state_change,
// brace.endpoint_ejected, brace.fallback, brace.hedge and brace.hedge_withheld.
// Each has its metric's attributes and, where its [brace.Event] sets them,
// brace.attempt, brace.duration in seconds, and brace.member, a group's key.
package braceotel
