// Package dedup is the server side of idempotency keys: it runs a piece of work
// at most once per key and gives every repeat the first result.
//
// A [Runner] claims the key in a [Store], runs the work while renewing a lease
// on the claim, and stores the result. It knows nothing of HTTP, so it serves a
// queue consumer as well as the middleware in package bracehttp.
//
// # The promise
//
// Work runs at most once for as long as the store keeps its record. If the
// process dies part-way, nobody can tell how far it got: repeats are answered
// with [ErrOutcomeUnknown] and do not run, unless [Config.TakeOver] is set.
// Only a store that commits the work's writes together with the record, such as
// bracepg.TxStore, turns that into exactly once.
//
// # Stores
//
// [MemoryStore] needs no server, but covers one process and forgets on restart.
// The modules contrib/braceredis and contrib/bracepg have stores for a fleet,
// and package storetest checks a store of your own.
//
// A store sees only SHA-256 hashes of the scope, the key and the payload. It
// holds results as they are, unencrypted, and up to 1,024 bytes of an error's
// text. Each stored format has a version. A release that meets a later version
// than it knows reports [ErrStoreFailure], and does not run the work.
package dedup
