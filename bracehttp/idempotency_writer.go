package bracehttp

import (
	"bufio"
	"fmt"
	"maps"
	"net"
	"net/http"
	"slices"
	"strings"
)

// heldResponse is the ResponseWriter of a keyed request. It keeps the answer
// from the client until send, so that what a client saw is what a repeat gets.
//
// An answer that outgrows limit will not be stored, so it is streamed from then
// on. If it may not be, because it must wait for a commit, it is dropped.
type heldResponse struct {
	w         http.ResponseWriter
	limit     int
	mayStream bool

	live     http.Header // the handler's map
	status   int
	header   http.Header // live, as it was when status was set
	body     []byte
	overflow bool
}

func holdResponse(w http.ResponseWriter, limit int, mayStream bool) *heldResponse {
	return &heldResponse{w: w, limit: limit, mayStream: mayStream, live: w.Header().Clone()}
}

func (h *heldResponse) Header() http.Header { return h.live }

func (h *heldResponse) WriteHeader(status int) {
	if status < 100 || status > 999 {
		panic(fmt.Sprintf("bracehttp: invalid WriteHeader code %d", status)) // as net/http would
	}
	if h.status == 0 && status >= http.StatusOK { // a 1xx is not the answer
		h.status, h.header = status, h.live.Clone()
	}
}

func (h *heldResponse) Write(p []byte) (int, error) {
	h.WriteHeader(http.StatusOK)
	if !h.overflow && len(p) > h.limit-len(h.body) {
		h.overflow = true
		if h.mayStream {
			h.sendHeld()
		}
		h.body = nil
	}
	switch {
	case h.streaming():
		return h.w.Write(p)
	case !h.overflow:
		h.body = append(h.body, p...)
	}
	return len(p), nil
}

func (h *heldResponse) streaming() bool { return h.overflow && h.mayStream }

// FlushError fixes the status and headers, as a flush does, but sends nothing
// while the answer is held.
func (h *heldResponse) FlushError() error {
	h.WriteHeader(http.StatusOK)
	if h.streaming() {
		return http.NewResponseController(h.w).Flush()
	}
	return nil
}

func (h *heldResponse) Flush() { _ = h.FlushError() }

// Hijack keeps a ResponseController from reaching the connection through Unwrap.
func (h *heldResponse) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return nil, nil, fmt.Errorf("bracehttp: the answer to a request with an Idempotency-Key must be stored, so Hijack fails: %w",
		http.ErrNotSupported)
}

// Unwrap gives a ResponseController the deadlines and full duplex.
func (h *heldResponse) Unwrap() http.ResponseWriter { return h.w }

// finish ends the answer and returns its stored form, or nil if it is too large.
func (h *heldResponse) finish() []byte {
	h.WriteHeader(http.StatusOK)
	// Trailers travel among the headers, under net/http's prefix for them.
	for _, name := range namesListedIn(h.header, "Trailer") {
		if values, ok := h.live[name]; ok {
			h.header[http.TrailerPrefix+name] = values
			delete(h.header, name)
		}
	}
	for name, values := range h.live {
		if strings.HasPrefix(name, http.TrailerPrefix) {
			h.header[name] = values
		}
	}
	if h.overflow {
		return nil
	}
	// What outer middleware set, such as a request ID, it will set afresh.
	own := replayableHeader(h.header)
	maps.DeleteFunc(own, func(name string, values []string) bool {
		outer, ok := h.w.Header()[name]
		return ok && slices.Equal(outer, values)
	})
	return storedAnswer{status: h.status, header: own, body: h.body}.encode()
}

// send gives the client whatever it has not had yet. It follows finish.
func (h *heldResponse) send(recorded bool) {
	switch {
	case h.streaming():
		maps.Copy(h.w.Header(), h.header) // the trailers
	case h.overflow && recorded:
		forbidRetry(h.w, problemAnswerTooLarge)
	case h.overflow:
		h.w.WriteHeader(h.status) // rolled back: the status is what matters
	default:
		h.sendHeld()
	}
}

func (h *heldResponse) sendHeld() {
	clear(h.w.Header()) // h.header began as a copy, and the handler may have deleted from it
	maps.Copy(h.w.Header(), h.header)
	h.w.WriteHeader(h.status)
	_, _ = h.w.Write(h.body)
}

// isHeld reports whether w is, or unwraps to, the writer of a keyed request.
func isHeld(w http.ResponseWriter) bool {
	for {
		switch outer := w.(type) {
		case *heldResponse:
			return true
		case interface{ Unwrap() http.ResponseWriter }:
			w = outer.Unwrap()
		default:
			return false
		}
	}
}
