// Package simtest holds the tests that run the policies under simulated traffic, in
// virtual time and through the public API. It has no code of its own.
package simtest
