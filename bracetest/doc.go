// Package bracetest injects faults into calls, so that a test can show what a
// service does when a dependency is down, slow or loses its replies.
//
// An [Injector] stands where the dependency would:
//
//   - as the innermost policy of a chain, for any call;
//   - under an HTTP client, with [Injector.Transport];
//   - in front of a test server's handler, with [Injector.Handler].
//
// It records each attempt and its idempotency key. Latency uses package time,
// so inside a [testing/synctest] bubble it takes no real time.
package bracetest
