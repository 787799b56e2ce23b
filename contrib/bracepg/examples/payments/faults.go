package main

import (
	"net/http"
	"sync/atomic"
)

type fault = int32

const (
	noFault fault = iota
	dieBeforeCommit
	loseReply
)

// faults breaks the next request once, and counts the handler's runs.
type faults struct {
	next atomic.Int32
	runs atomic.Int32
}

func (f *faults) arm(next fault) {
	f.next.Store(next)
	f.runs.Store(0)
}

// strike drops the connection if kind is the fault that is armed.
func (f *faults) strike(kind fault) {
	if f.next.CompareAndSwap(kind, noFault) {
		panic(http.ErrAbortHandler)
	}
}

func (f *faults) beforeCommit(next http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		f.runs.Add(1)
		next(w, r)
		f.strike(dieBeforeCommit)
	}
}

// afterCommit strikes while the answer is still in net/http's buffer.
func (f *faults) afterCommit(next http.Handler) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		next.ServeHTTP(w, r)
		f.strike(loseReply)
	}
}
