// Package report writes the tables of docs/scenarios.md and the plots in docs/img:
//
//	go test ./report -timeout 30m -update
//
// It is run as a test because virtual time needs one.
package report
