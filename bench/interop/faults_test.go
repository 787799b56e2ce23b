package interop

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// flaky is a loopback server that answers its first request with a fault.
type flaky struct {
	*httptest.Server
	requests atomic.Int32
}

func startFlaky(t *testing.T, fault, healthy http.HandlerFunc) *flaky {
	f := new(flaky)
	f.Server = httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		if f.requests.Add(1) == 1 {
			fault(w, r)
		} else {
			healthy(w, r)
		}
	}))
	t.Cleanup(f.Close)
	return f
}

// reply takes headers as names and values in turn.
func reply(status int, body string, headers ...string) http.HandlerFunc {
	return func(w http.ResponseWriter, _ *http.Request) {
		for i := 0; i < len(headers); i += 2 {
			w.Header().Set(headers[i], headers[i+1])
		}
		w.WriteHeader(status)
		_, _ = io.WriteString(w, body)
	}
}

func hangUp(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }

// cutShort hangs up after what start wrote.
func cutShort(start http.HandlerFunc) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		start(w, r)
		_ = http.NewResponseController(w).Flush()
		hangUp(w, r)
	}
}

// quickDependency has the defaults, but for shorter pauses.
func quickDependency(t *testing.T) *brace.Dependency {
	d, err := brace.New(brace.Config{Name: "api", Retry: brace.RetryConfig{BaseDelay: time.Millisecond}})
	require.NoError(t, err)
	return d
}
