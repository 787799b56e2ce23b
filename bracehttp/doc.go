// Package bracehttp puts brace's policies on HTTP calls, and carries deadlines,
// retry decisions and idempotency keys from one service to the next.
//
// # Client
//
// [NewClient] returns an [net/http.Client] that runs each request through a
// policy, and [NewTransport] a transport for a client or SDK that you have:
//
//	payments, err := brace.New(brace.Config{Name: "payments", Timeout: time.Second})
//	...
//	client := bracehttp.NewClient(payments)
//
// It repeats only what is safe to repeat:
//
//	Outcome of an attempt              Retried                      Breaker
//	provably never sent                any method                   failure
//	429                                any method                   neutral
//	403 with a pause or a spent quota  idempotent method, or a key  neutral
//	503 with a pause and a spent quota idempotent method, or a key  neutral
//	429 with code insufficient_quota   no                           neutral
//	timeout, broken connection         idempotent method, or a key  failure
//	408, 502, 503, 504, 529            idempotent method, or a key  failure
//	409, with a key                    yes                          neutral
//	other 5xx                          no                           failure
//	other 4xx                          no                           success
//	X-Should-Retry: true               any method                   failure if 5xx
//	X-Should-Retry: false; a replay    no                           by status
//	bad certificate, unknown host      no                           failure
//	malformed request; its body fails  no                           neutral
//
// The idempotent methods are GET, HEAD, OPTIONS, TRACE, PUT and DELETE. Under
// [brace.Idempotent] every method is, and a 500 is retried too. Under
// [brace.AtMostOnce], only what was never sent is retried. A 5xx that arrives as
// the attempt's time runs out counts as a timeout. Stripe-Should-Retry is read like
// X-Should-Retry, and a replay has Idempotent-Replayed: true. Retry-After may be
// seconds or a date, which is measured from the response's own Date.
//
// What is learned from throttled answers binds only requests with the same method, host,
// credentials and path, IDs aside. [brace.WithQuota] names a quota that those do not show.
//
// A key makes a POST safe only if the server honours it, so one is sent only if
// the policy makes them ([brace.Config.SendKeys]) or the caller offers one
// ([brace.WithIdempotencyKey], or the header itself).
//
// As in net/http, a response comes with a nil error whatever its status.
// [ResponseError] makes an error of a failed one, and says why retrying stopped.
// [Streaming] is for long responses, and [NewGroupTransport] for many hosts.
//
// # Server
//
// Outermost first:
//
//   - [Deadline] ends the request's context when its caller stops waiting.
//   - [TrustPriority] takes the request's priority from its caller.
//   - [Shed] refuses what the server has no room for.
//   - [RetryGuard] tells the caller not to retry what has been retried already.
//   - [Idempotency] runs a handler at most once for each key.
//
// In a handler, [WriteError] answers for an outbound call that failed.
package bracehttp
