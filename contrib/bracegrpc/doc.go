// Package bracegrpc puts gRPC calls under a [brace.Policy], and gives a gRPC
// server its half of the bargain.
//
// On a client, install [UnaryClientInterceptor] and [StreamClientInterceptor],
// with [grpc.WithDisableRetry]: gRPC's own retries run below interceptors, so
// the two would multiply.
//
// On a server, [UnaryRetryGuard] and [StreamRetryGuard] tell callers not to
// repeat what was already retried further down, and [Idempotency] runs a keyed
// call at most once. [UnaryTrustPriority] and [StreamTrustPriority] take a call's
// priority from its caller.
package bracegrpc
