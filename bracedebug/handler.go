// Package bracedebug serves a status page for the dependencies and groups of a
// [brace.Registry], worst first:
//
//	mux.Handle("/debug/brace", bracedebug.NewHandler(registry))
//
// It says what is wrong and since when, names the worst members and endpoints, counts the
// calls that brace has saved, and lists the latest reloads.
//
// The page refreshes itself, loads nothing from elsewhere and can change nothing. It shows
// the names of dependencies, the keys of groups and the hosts of endpoints, but never a
// quota's key or the text of a call's error. It asks for no password, so serve it where
// only operators can reach it, as you would [net/http/pprof].
//
// # Lost calls
//
// A call is lost if it fails, is refused or hangs. It has hung if its caller cancelled after
// waiting longer than the latest successes took, or if callers keep cancelling and nothing has
// been answered for 10 s. Other cancelled calls do not count. Calls in flight hang once none
// has ended for 10 s and twice as long as those successes took, or for 30 s before the first.
// Calls that keep trying, as patient ones do, are failing after 10 s and three failed attempts,
// unless another has succeeded or ended meanwhile.
//
// A dependency, member or endpoint is failing while it has lost over 5% of the last minute's
// calls. A member is followed from its first loss, and listed from its third.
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
//   - key=TEXT finds the names, the members' keys and the endpoints' hosts that contain
//     TEXT, in any case. A group then lists the members that match, in place of those that
//     are forced, not closed or failing. Each list ends after 20.
//
// From this call on, the handler observes every call of the registry, so make only one. It
// keeps about 12 KB for each dependency or group, and 300 bytes for each of at most 1,024 of
// its members or endpoints. It starts no goroutine. NewHandler panics if registry is nil.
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
