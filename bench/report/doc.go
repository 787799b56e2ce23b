// Package report writes the tables of docs/worlds.md and docs/scenarios.md, and the plots in docs/img:
//
//	go test ./report -timeout 60m -update
//
// It is run as a test because virtual time needs one.
package report
