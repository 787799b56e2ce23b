package bracehttp

import (
	"encoding/json"
	"net/http"
)

// problem is an error answer in the form of RFC 9457.
type problem struct {
	Status int
	// Code ends the type URI. Clients match on it, so it never changes.
	Code string
	// Detail is for people. It must not reveal the server's internals.
	Detail string
}

// writeProblem answers with p, keeping the headers already set on w.
func writeProblem(w http.ResponseWriter, p problem) {
	h := w.Header()
	h.Del("Content-Length")
	h.Set("Content-Type", "application/problem+json")
	h.Set("X-Content-Type-Options", "nosniff")
	w.WriteHeader(p.Status)
	_ = json.NewEncoder(w).Encode(struct { // fails only if the client has left
		Type   string `json:"type"`
		Title  string `json:"title"`
		Status int    `json:"status"`
		Detail string `json:"detail,omitempty"`
	}{"urn:brace:problem:" + p.Code, http.StatusText(p.Status), p.Status, p.Detail})
}
