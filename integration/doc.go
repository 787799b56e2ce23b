// Package integration holds the tests that need several of brace's modules at
// once. It exports nothing.
package integration
