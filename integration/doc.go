// Package integration holds the tests that need several of brace's modules at
// once, or a server or library that none of them does. It exports nothing.
package integration
