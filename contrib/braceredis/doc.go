// Package braceredis protects a service's calls to Redis, and lets its instances share
// state there. It works with the single-node, Sentinel and Cluster clients of go-redis v9.
//
// [NewHook] runs every command of a client under a policy.
//
// [Fleet] shares a circuit breaker, so that the instances stop calling a failed
// dependency together, and only one of them probes it.
//
// [Store] keeps idempotency records, so that a request runs at most once
// whichever instance its repeats reach.
package braceredis
