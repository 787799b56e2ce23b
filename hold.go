package brace

import (
	"context"
	"sync"
)

// A hold collects what the layers would have freed after Open's attempt. It
// keeps things only between fn's success and Open's return, so other calls that
// inherit it through the context free theirs as usual.
type hold struct {
	mu        sync.Mutex
	keeping   bool
	kept      []func()
	room      [3]func() // for kept, so that the standard chain need not grow it
	hasPermit bool      // contexts end by themselves, but someone must return a permit
}

// returnPermit frees what the running layer took for the attempt, unless [Open]
// is about to return a result that still needs it.
func (c call) returnPermit(release func()) {
	if c.scope.hold == nil || !c.scope.hold.keep(release, true) {
		release()
	}
}

// endContext is returnPermit for a context that the running layer made.
func (c call) endContext(cancel context.CancelFunc) {
	if c.scope.hold == nil || !c.scope.hold.keep(cancel, false) {
		cancel()
	}
}

func (h *hold) setKeeping(on bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.keeping = on
}

func (h *hold) isKeeping() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.keeping
}

func (h *hold) keep(free func(), permit bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.keeping {
		return false
	}
	if h.kept == nil {
		h.kept = h.room[:0]
	}
	h.kept, h.hasPermit = append(h.kept, free), h.hasPermit || permit
	return true
}

// until stops collecting. What was kept lasts until attempt ends, or the
// returned function is called.
func (h *hold) until(attempt context.Context) (release func()) {
	h.setKeeping(false)
	if !h.hasPermit {
		return h.release
	}
	stop := context.AfterFunc(attempt, h.release)
	return func() { stop(); h.release() }
}

// drop frees what was kept for a success that a policy then turned into a failure.
func (h *hold) drop() {
	if h.isKeeping() {
		h.release()
	}
}

// release frees under the lock, so that everything is free when any caller
// returns. Only our own layers put functions here.
func (h *hold) release() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, free := range h.kept {
		free()
	}
	h.kept, h.keeping = nil, false
}
