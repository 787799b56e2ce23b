// Package brace keeps one slow or failing dependency from taking a service down.
//
// Make a [Dependency] for each thing that you call, keep it, and run every call
// through it:
//
//	payments, err := brace.New(brace.Config{Name: "payments", Timeout: time.Second})
//	...
//	balance, err := brace.Get(ctx, payments, fetchBalance)
//
// That gives each attempt a timeout, retries with jitter within a budget, stops
// calling during an outage, and holds an overloaded dependency at its capacity.
//
// # Calls are repeated
//
// A policy may run fn more than once. For a write, either send an idempotency
// key that the dependency honours ([Config.SendKeys], [WithIdempotencyKey]), or
// call with [AtMostOnce]. After a failure, [NotSent] says whether the write
// certainly did not happen. The bracehttp and bracegrpc packages repeat only
// what is safe without being told.
//
// # Calling
//
//   - [Policy.Do] runs a function that returns only an error.
//   - [Get] runs one with a result, and [GetOr] adds a fallback.
//   - [Open] runs one whose result is read later, such as a response body.
//   - [Hedge] races a second copy against a slow attempt.
//
// Timeouts are cooperative: fn runs on the caller's goroutine, and must return
// when its context ends. A panic in fn frees what was held and carries on.
//
// # Errors
//
// Tell the policies what an error means by marking it, in fn or in
// [Config.Classify]: [Permanent] for a wrong request, [NoRetry] for a failure
// that is unsafe to repeat, [RetryAfter] for a requested pause. When a policy
// ends a call it returns an [*Error], in which [errors.Is] finds both the
// reason, such as [ErrBreakerOpen], and the last error from fn.
//
// # Composing
//
// [Deadline], [Idempotency], [Retry], [Breaker], [RateLimit], [Bulkhead],
// [AdaptiveLimit], [Timeout] and [Fallback] each work alone, and [Chain] stacks
// them with policies of your own. [Observe] gives such a chain a name, events
// and [Stats]. A [Group] keeps a chain for each host or tenant.
//
// A config's zero value is the safe default. [New] returns an error for a bad
// config; the other constructors are meant for literals, and panic with it.
// Call Validate first on a config that was read from a file.
//
// The package starts no background goroutine and reads time only from package
// time, so it works inside a [testing/synctest] bubble.
package brace
