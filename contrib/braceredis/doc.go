// Package braceredis lets the instances of a service share state through Redis.
// It works with the single-node, Sentinel and Cluster clients of go-redis v9.
//
// [Fleet] shares a circuit breaker, so that the instances stop calling a failed
// dependency together, and only one of them probes it.
//
// [Store] keeps idempotency records, so that a request runs at most once
// whichever instance its repeats reach.
package braceredis
