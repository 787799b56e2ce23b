// Package brace keeps one slow or failing dependency from taking a service down.
// It has timeouts, retries with backoff and a budget, a circuit breaker, a
// bulkhead, an adaptive concurrency limit, a rate limit, idempotency keys, hedging
// and fallbacks, for any function that takes a context.
//
// Make a [Dependency] for each thing that you call, keep it, and run every call
// through it:
//
//	payments, err := brace.New(brace.Config{Name: "payments", Timeout: time.Second})
//	...
//	balance, err := brace.Get(ctx, payments, fetchBalance)
//
// Each attempt now has a timeout, and a failed one is retried after a jittered
// pause. Calls stop during an outage, and slow down when the dependency is
// overloaded or asks for less. A Dependency learns all this from its calls, so one
// that is made for each request protects nothing.
//
// For HTTP, give the Dependency to package bracehttp, and for database/sql to
// package bracesql. Modules under contrib cover gRPC, pgx, Redis and OpenTelemetry.
//
// # Calling
//
// A Dependency is a [Policy], and these run a function, called fn below, through
// any Policy:
//
//   - [Policy.Do] runs one that returns only an error.
//   - [Get] runs one with a result, and [GetOr] adds a fallback.
//   - [Open] runs one whose result is read later, such as a response body.
//   - [Hedge] races a second copy against a slow attempt.
//
// A call is one use of these, and an attempt is one run of fn. Timeouts are
// cooperative: fn must use the context that it is given, and return when that ends.
// The context also ends when fn returns, so read rows or a body inside fn, or use
// Open. A panic in fn frees what the call held, and carries on to the caller.
//
// # Writes
//
// An error from fn says that the attempt failed, and it is retried. A timeout or a
// broken connection says nothing: the work may have been done. After that, a Dependency
// repeats only what is known to be safe, and any other call ends with
// [ErrOutcomeUnknown]. Get, Open and Hedge are for reads, so they are safe. So is a
// call that is [Idempotent], or has a key that the dependency honours, from
// [Config.SendKeys] or from your own data:
//
//	ctx = brace.WithIdempotencyKey(ctx, order.ID)
//
// Inside fn, [IdempotencyKey] returns the same key for every attempt to send. If even
// an attempt that returned an error may have taken effect, rule out any repeat:
//
//	err := mailer.Do(brace.AtMostOnce(ctx), sendEmail)
//
// After a failure, [NotSent] says whether the write certainly did not happen. The
// HTTP and gRPC adapters repeat only what is safe without being told.
//
// # Errors
//
// By default an error from fn counts against the dependency, and is retried. The
// package knows better for the errors of common clients of databases, caches and cloud
// APIs: sql.ErrNoRows, for example, is an answer. Tell it about others by marking
// them, in fn or in [Config.Classify]:
//
//   - [Permanent] is a proper answer to a wrong request, and is not retried.
//   - [NoRetry] is a failure that is unsafe to repeat.
//   - [RetryAfter] is a failure after which the dependency asked for a pause.
//   - [Throttled] comes from a healthy dependency that asks for fewer calls.
//
// An error that no policy acted on comes back as it was. Otherwise the call returns
// an [*Error], in which [errors.Is] finds both the last error from fn and the reason
// for stopping:
//
//	if errors.Is(err, brace.ErrBreakerOpen) { ... }
//
// Wrap these errors with %w. They tell a policy further out that the call has been
// retried already, so that retries do not multiply.
//
// # Overload
//
// When a dependency cannot take every call, some wait and some are refused. The
// context says which. [WithPriority] lets a call go first and be shed last, and
// [WithTenant] keeps one customer from crowding out the rest. [Patient] is for jobs
// that would rather be late than fail: such a call waits where another would be
// refused, even through an outage. [WithQuota] says which of several quotas a call
// uses, so that one which is spent holds back only its own calls.
//
// # Many hosts
//
// Replicas of one service are one Dependency: list them in [Config.Endpoints], and
// each attempt goes to one that is well. Hosts or tenants that fail independently,
// such as the receivers of webhooks, need a breaker each, which a [Group] gives them.
//
// # Settings
//
// Configs are plain data whose zero values are the safe defaults. [New] and
// [NewRegistry] return an error for a bad config. The other constructors are meant
// for literals and panic with that error, so call Validate first on a config that was
// read from a file.
//
// [Dependency.Update] changes the settings of a dependency that is in use, and keeps
// what it has learned. A [Registry] does that for a whole file of them.
//
// # Watching
//
// The package logs nothing by itself. [Dependency.Stats] returns counts and the
// present state, an [Observer] is told of each [Event], and [LogObserver] writes the
// notable ones to a logger. Package bracedebug serves a status page.
//
// # Composing
//
// [Deadline], [Idempotency], [Retry], [Breaker], [RateLimit], [Bulkhead],
// [AdaptiveLimit], [Timeout] and [Fallback] each work alone, and [Chain] stacks them
// with policies of your own. [Observe] gives such a chain a name, events and [Stats].
//
// # Testing
//
// The package keeps no background goroutine and reads time only from package time,
// so backoffs and timeouts take no real time in a [testing/synctest] bubble. Package
// bracetest injects faults.
package brace
