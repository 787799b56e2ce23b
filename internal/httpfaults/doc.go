// Package httpfaults holds tests that put the same network faults to plain
// net/http and to bracehttp. They are apart from bracehttp's own because they
// replace the process's resolver and trusted certificates, which is the only way
// to reach a loopback server through an unchanged NewClient.
package httpfaults
