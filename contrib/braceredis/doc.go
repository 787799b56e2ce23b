// Package braceredis lets the instances of a service share state through Redis.
// It works with the single-node, Sentinel and Cluster clients of go-redis v9.
//
// [Store] keeps idempotency records, so that a request runs at most once
// whichever instance its repeats reach.
package braceredis
