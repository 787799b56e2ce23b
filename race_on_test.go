//go:build race

package brace_test

const raceDetector = true
