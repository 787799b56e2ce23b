package bracedebug_test

import (
	"context"
	"io"
	"math"
	"net"
	"net/http"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// A pipeListener has connections in memory, since a socket would hold a bubble's clock still.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	if conn, ok := <-l; ok {
		return conn, nil
	}
	return nil, net.ErrClosed
}

func (l pipeListener) Close() error { close(l); return nil }
func (pipeListener) Addr() net.Addr { return new(net.TCPAddr) }

func (l pipeListener) dial(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	l <- server
	return client, nil
}

// client returns a function that starts a GET with a credential, through d, to handler.
func (s service) client(d *brace.Dependency, handler http.HandlerFunc) (get func(ctx context.Context, url string)) {
	listener, server := make(pipeListener), &http.Server{Handler: handler}
	go func() { _ = server.Serve(listener) }()
	client := &http.Client{Transport: bracehttp.NewTransport(d, bracehttp.TransportConfig{Base: &http.Transport{DialContext: listener.dial}})}
	var calls sync.WaitGroup
	s.Cleanup(func() {
		calls.Wait()
		time.Sleep(time.Minute) // A dial may outlast its request.
		assert.NoError(s, server.Close())
	})
	return func(ctx context.Context, url string) {
		req, err := http.NewRequestWithContext(ctx, http.MethodGet, url, nil)
		require.NoError(s, err)
		req.Header.Set("Authorization", "Bearer SECRET")
		calls.Go(func() {
			if resp, err := client.Do(req); err == nil {
				_, _ = io.Copy(io.Discard, resp.Body)
				resp.Body.Close()
			}
		})
	}
}

func TestAServerThatHangsShowsThoughItsClientsCancel(t *testing.T) {
	withService(t, func(s service) {
		s.call(s.dependency("accounts", brace.Config{}), 1, succeed)
		get := s.client(s.dependency("search", brace.Config{}), func(_ http.ResponseWriter, r *http.Request) { <-r.Context().Done() })
		every(time.Second, 20*time.Second, func(int) {
			ctx, cancel := context.WithCancelCause(s.Context())
			time.AfterFunc(500*time.Millisecond, func() { cancel(errDown) })
			get(ctx, "http://search.example/")
		})
		assert.Equal(s, "search", s.worst().Name)
		assert.Contains(s, s.text(""), "Failing since 00:00:00 UTC, for 20 s. 100% of calls hung until their callers gave up.")
	})
}

func TestThePaceShownIsThePresentOne(t *testing.T) {
	withService(t, func(s service) {
		var quota, second, used atomic.Int64
		get := s.client(s.dependency("api", brace.Config{}), func(w http.ResponseWriter, _ *http.Request) {
			time.Sleep(7 * time.Millisecond)
			if now := time.Now().Unix(); second.Swap(now) != now {
				used.Store(0)
			}
			if used.Add(1) > quota.Load() {
				w.WriteHeader(http.StatusTooManyRequests)
			}
		})
		for _, perSecond := range []int64{2, 15} {
			quota.Store(perSecond)
			every(25*time.Millisecond, 2*time.Minute, func(int) { get(brace.WithQuota(s.Context(), "SECRET"), "http://api.example/") })
			for i := 0; s.worst().Stats.Pace == 0; i++ { // A pace is measured afresh from time to time.
				require.Less(s, i, 30)
				every(25*time.Millisecond, time.Second, func(int) { get(brace.WithQuota(s.Context(), "SECRET"), "http://api.example/") })
			}
			assert.InEpsilon(s, perSecond, s.worst().Stats.Pace, 0.3)
		}
		assert.Equal(s, []change{{What: "slowed to a learned pace", Times: 1}}, s.worst().Changes)
		text := s.text("")
		assert.Regexp(s, `The slowest quota now allows 1\d attempts a second`, text)
		assert.NotRegexp(s, `\b2(\.\d)?( attempts|/s)`, text)
		assert.NotContains(s, s.get("/")+s.get("/?format=json"), "SECRET")
	})
}

func TestAPauseShowsWithItsEnd(t *testing.T) {
	for name, tc := range map[string]struct {
		status  int
		gap     time.Duration
		patient bool
	}{
		"a busy client":  {http.StatusTooManyRequests, 100 * time.Millisecond, false},
		"a quiet client": {http.StatusTooManyRequests, 3 * time.Minute, false},
		"a patient job":  {http.StatusTooManyRequests, 3 * time.Minute, true},
		"maintenance":    {http.StatusServiceUnavailable, 20 * time.Second, false},
	} {
		withService(t, func(s service) {
			end := time.Now().Add(10 * time.Minute)
			get := s.client(s.dependency("api", brace.Config{}), func(w http.ResponseWriter, _ *http.Request) {
				if time.Now().Before(end) {
					w.Header().Set("Retry-After", strconv.Itoa(int(math.Ceil(time.Until(end).Seconds()))))
					w.WriteHeader(tc.status)
				}
			})
			ctx := s.Context()
			if tc.patient {
				ctx = brace.Patient(ctx)
			}
			every(tc.gap, 3*time.Minute, func(int) { get(ctx, "http://api.example/") })
			assert.Regexp(s, `The dependency asked for a pause[^.]* until 00:10:00 UTC, for 7 min more\.`, s.text(""), name)
			assert.Contains(s, []string{"degraded", "failing"}, s.worst().Health, name)
			assert.NotContains(s, s.get("/")+s.get("/?format=json"), "SECRET", name)

			time.Sleep(7*time.Minute + time.Second)
			assert.NotContains(s, s.text(""), "asked", name)
		})
	}
}

func TestReplicasThatAllAnswer503AreFailing(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("catalog", brace.Config{Endpoints: []string{"http://a.example", "http://b.example", "http://c.example"}})
		get := s.client(d, func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusServiceUnavailable) })
		every(100*time.Millisecond, 30*time.Second, func(int) { get(s.Context(), "http://a.example/items") })
		assert.Equal(s, "down", s.worst().Health)
		assert.Equal(s, map[string]int{"failing": 3}, states(s.worst().Endpoints))
		assert.Contains(s, s.worst().Why, "Endpoints failing: 3 of 3.")
	})
}
