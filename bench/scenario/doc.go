// Package scenario drives real resilience policies against models of failing
// dependencies, in virtual time, and measures the useful work that gets through.
// docs/scenarios.md has the results.
//
// Arrivals and service times are seeded. The policies' own jitter is not, so
// results vary a little from run to run.
package scenario
