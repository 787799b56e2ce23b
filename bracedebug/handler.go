// Package bracedebug serves a status page for the dependencies and groups of a
// [brace.Registry], worst first:
//
//	mux.Handle("/debug/brace", bracedebug.NewHandler(registry))
//
// The page refreshes itself, loads nothing from elsewhere and can change nothing.
// It shows the names of dependencies, the keys of groups and the hosts of
// endpoints, but never the text of an error. It asks for no password, so serve it
// where only operators can reach it, as you would [net/http/pprof].
//
// Importing the package registers nothing and costs nothing.
package bracedebug

import (
	"bytes"
	"encoding/json"
	"net/http"
	"os"
	"strings"

	"github.com/brace-go/brace"
)

// NewHandler returns the status page of all that registry has or will have. It
// answers GET and HEAD at any path, and takes two query parameters:
//
//   - format=json gives the same as JSON, as does "Accept: application/json".
//     Later releases may add fields, and reword the sentences in "why" and "what".
//   - key=TEXT lists the members of groups whose key contains TEXT, in any case.
//     Without it, those that are forced or not closed are listed. Either list ends
//     after 20 members of a group.
//
// From this call on, the handler observes every call of the registry, so make only
// one. It keeps about 12 KB for each dependency or group, however many members a
// group has, and starts no goroutine. NewHandler panics if registry is nil.
func NewHandler(registry *brace.Registry) http.Handler {
	if registry == nil {
		panic("bracedebug: NewHandler's registry is nil; want a *brace.Registry")
	}
	host, _ := os.Hostname() // The page does without it.
	return &handler{watch(registry), host}
}

type handler struct {
	*watcher
	host string
}

func (h *handler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if r.Method != http.MethodGet && r.Method != http.MethodHead {
		w.Header().Set("Allow", "GET, HEAD")
		http.Error(w, "bracedebug: the status page is read-only; want GET or HEAD", http.StatusMethodNotAllowed)
		return
	}
	query := r.URL.Query()
	format := strings.ToLower(strings.TrimSpace(query.Get("format")))
	if format == "" && strings.HasPrefix(strings.ToLower(r.Header.Get("Accept")), "application/json") {
		format = "json"
	}
	write, contentType := writePage, "text/html; charset=utf-8"
	switch format {
	case "", "html":
	case "json":
		write, contentType = writeJSON, "application/json"
	default:
		http.Error(w, "bracedebug: format is not known; want html or json", http.StatusBadRequest)
		return
	}

	var body bytes.Buffer
	if err := write(&body, h.report(strings.TrimSpace(query.Get("key")))); err != nil {
		http.Error(w, "bracedebug: "+err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", contentType)
	w.Header().Set("Content-Security-Policy", contentSecurityPolicy)
	w.Header().Set("X-Content-Type-Options", "nosniff")
	w.Header().Set("Cache-Control", "no-store")
	_, _ = body.WriteTo(w) // It fails only if the client has left.
}

func writeJSON(w *bytes.Buffer, r report) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	return encoder.Encode(r)
}
