package bracehttp_test

import (
	"context"
	"io"
	"log"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

func echoTarget(w http.ResponseWriter, r *http.Request) {
	_, _ = io.WriteString(w, r.Host+r.RequestURI)
}

func attemptsAtEndpoints(d *brace.Dependency) (n uint64) {
	for _, e := range d.Endpoints() {
		n += e.Attempts
	}
	return n
}

// bodiesOf returns the different bodies that 60 GETs get, when each is slow enough
// to overlap with others.
func (t *wire) bodiesOf(c *http.Client, url string, change func(*http.Request)) (bodies []string) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	seen := map[string]bool{}
	for range 60 {
		calls.Go(func() {
			req := newRequest(t.Context(), http.MethodGet, url, nil)
			change(req)
			got := fetch(c, req)
			assert.NoError(t, got.failure)
			assert.Equal(t, url, req.URL.String(), "the caller's request")
			mu.Lock()
			defer mu.Unlock()
			if !seen[got.body] {
				seen[got.body], bodies = true, append(bodies, got.body)
			}
		})
	}
	calls.Wait()
	return bodies
}

func unchanged(*http.Request) {}

func TestRequestsAreSpreadOverBaseURLsHoweverThePolicyIsStacked(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		a, b := t.serve(echoTarget), t.serve(echoTarget)
		hostA, hostB := a.Listener.Addr().String(), b.Listener.Addr().String()
		for name, stack := range map[string]func(brace.Policy) brace.Policy{
			"alone":   func(d brace.Policy) brace.Policy { return d },
			"wrapped": func(d brace.Policy) brace.Policy { return brace.PolicyFunc(d.Do) },
			"chained": func(d brace.Policy) brace.Policy {
				return brace.Chain(brace.NewRetry(brace.RetryConfig{}), d, brace.PolicyFunc(brace.NewTimeout(ample).Do))
			},
			"observed": func(d brace.Policy) brace.Policy { return brace.Observe("outer", d) },
		} {
			t.run(name, func(t *wire) {
				c := t.client(stack(dependency(t, brace.Config{Endpoints: []string{a.URL + "/v1", b.URL + "/api/"}})))
				assert.ElementsMatch(t, []string{hostA + "/v1/x%2Fy?q=1", hostB + "/api/x%2Fy?q=1"}, t.bodiesOf(c, a.URL+"/v1/x%2Fy?q=1", unchanged))
			})
		}

		c := t.client(dependency(t, brace.Config{Endpoints: []string{hostA, hostB}}))
		assert.Equal(t, []string{"shop.test/"}, t.bodiesOf(c, a.URL+"/", func(r *http.Request) { r.Host = "shop.test" }))
	})
}

func TestEachEndpointGetsItsOwnTLSNameAndHTTPSStaysHTTPS(t *testing.T) {
	w := newWire(t, 1)
	secure := httptest.NewUnstartedServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.WriteString(w, r.Host+" "+r.TLS.ServerName)
	}))
	secure.Config.ErrorLog = log.New(io.Discard, "", 0)
	secure.StartTLS()
	defer secure.Close()
	plain := w.serve(echoTarget)
	base := secure.Client().Transport.(*http.Transport)
	base.DialContext = func(ctx context.Context, network, address string) (net.Conn, error) {
		if address != plain.Listener.Addr().String() {
			address = secure.Listener.Addr().String() // Every name leads to the test's server.
		}
		return new(net.Dialer).DialContext(ctx, network, address)
	}

	// The certificate is for *.example.com, so the third endpoint fails its handshake.
	d := dependency(t, brace.Config{
		Endpoints:   []string{"https://a.example.com", "https://b.example.com", "https://wrong.test", plain.URL},
		RetryBudget: brace.BudgetConfig{Unlimited: true},
		Breaker:     brace.BreakerConfig{Disabled: true},
	})
	bodies := w.bodiesOf(w.clientWith(d, bracehttp.TransportConfig{Base: base}), "https://a.example.com/", unchanged)
	assert.ElementsMatch(t, []string{"a.example.com a.example.com", "b.example.com b.example.com"}, bodies)
	assert.Positive(t, d.Endpoints()[2].Failures)
	assert.Zero(t, plain.requests())
}

func TestARequestForAnotherHostGoesThereAndCountsForNoEndpoint(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		a, standby, other := t.serve(echoTarget), t.serve(echoTarget), t.serve(answer(http.StatusServiceUnavailable))
		d := dependency(t, brace.Config{Endpoints: []string{a.URL}, Standby: []string{standby.URL}})
		t.wantStatus(http.StatusServiceUnavailable, t.get(t.client(d), other.URL))
		assert.Equal(t, []int{0, 0, 3}, []int{a.requests(), standby.requests(), other.requests()})
		assert.Zero(t, attemptsAtEndpoints(d))
	})
}

func TestARedirectToOneEndpointIsFollowedThere(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		leader := t.serve(echoTarget)
		follower := t.serve(answer(http.StatusTemporaryRedirect, "Location", leader.URL+"/"))
		d := dependency(t, brace.Config{Endpoints: []string{leader.URL, follower.URL}})
		assert.Len(t, t.bodiesOf(t.client(d), leader.URL+"/", unchanged), 1)
		assert.EqualValues(t, 60, attemptsAtEndpoints(d))
	})
}

func TestOnlySafeMethodsUseTheStandby(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		down, standby := t.serve(answer(http.StatusServiceUnavailable)), t.serve(answer(http.StatusOK))
		c := t.client(dependency(t, brace.Config{Endpoints: []string{down.URL}, Standby: []string{standby.URL}}))
		for range 3 {
			t.get(c, down.URL)
		}
		for _, keyed := range []bool{false, true} {
			for method, allowed := range map[string]bool{
				"GET": true, "HEAD": true, "OPTIONS": !keyed, "POST": false, "PUT": false, "PATCH": false, "DELETE": false, "PURGE": false,
			} {
				ctx, before := t.Context(), standby.requests()
				if keyed {
					ctx = brace.WithIdempotencyKey(ctx, "key")
				}
				got := fetch(c, newRequest(ctx, method, down.URL, nil))
				assert.Equal(t, allowed, got.status == http.StatusOK, "%s, keyed %v", method, keyed)
				assert.Equal(t, allowed, standby.requests() > before, "%s, keyed %v", method, keyed)
			}
		}
	})
}

func TestAHedgedRequestGoesToAnotherEndpoint(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		stuck, well := t.serve(hang), t.serve(answer(http.StatusOK))
		d := dependency(t, brace.Config{Endpoints: []string{stuck.URL, well.URL}})
		hedger := brace.NewHedger(brace.HedgerConfig{Delay: time.Millisecond, Budget: brace.NewBudget(brace.BudgetConfig{Unlimited: true})})
		assert.Equal(t, []string{"OK"}, t.bodiesOf(t.clientWith(d, bracehttp.TransportConfig{Hedger: hedger}), stuck.URL, unchanged))
		assert.Zero(t, d.Stats().Retries)
	})
}

// A replica is a server that can be stopped, and started again on the same port.
type replica struct {
	t        *wire
	handler  http.Handler
	address  string
	server   *http.Server
	requests atomic.Int64
}

func (r *replica) start() {
	listener, err := net.Listen("tcp", r.address)
	require.NoError(r.t, err)
	r.address = listener.Addr().String()
	server := &http.Server{Protocols: &r.t.protocols, ErrorLog: log.New(io.Discard, "", 0),
		Handler: http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
			r.requests.Add(1)
			r.handler.ServeHTTP(w, req)
		}),
	}
	r.server = server
	go func() { _ = server.Serve(listener) }()
	r.t.Cleanup(func() { _ = server.Close() })
}

// stop cuts off the requests in flight, so some writes lose their replies.
func (r *replica) stop() { require.NoError(r.t, r.server.Close()) }

func TestReplicasRestartUnderLoadAndThenReadsMoveToTheStandbyAndBack(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		t.Parallel()
		var ran sync.Map
		once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
			Store: dedup.NewMemoryStore(dedup.MemoryConfig{}), Scope: func(*http.Request) string { return "shop" }, RequireKey: true,
		})
		shop := once(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			if order, _ := io.ReadAll(r.Body); r.Method == http.MethodPost {
				_, again := ran.LoadOrStore(string(order), true)
				assert.False(t, again, "order %s ran twice", order)
			}
			time.Sleep(2 * time.Millisecond)
		}))
		standby := t.serve(func(_ http.ResponseWriter, r *http.Request) { assert.Equal(t, http.MethodGet, r.Method) })
		cfg := brace.Config{Name: "shop", Timeout: ample, SendKeys: true, Standby: []string{standby.URL}}
		replicas := make([]*replica, 3)
		for i := range replicas {
			replicas[i] = &replica{t: t, handler: shop, address: "127.0.0.1:0"}
			replicas[i].start()
			cfg.Endpoints = append(cfg.Endpoints, (&url.URL{Scheme: "http", Host: replicas[i].address}).String())
		}
		d, err := brace.New(cfg)
		require.NoError(t, err)
		client, home := t.client(d), cfg.Endpoints[0]

		var callers sync.WaitGroup
		var orders, reads, writes, failedReads, failedWrites atomic.Int64
		var finished atomic.Bool
		defer callers.Wait()
		defer finished.Store(true)
		for range 4 {
			callers.Go(func() {
				for ; !finished.Load(); reads.Add(1) {
					if t.get(client, home).status != http.StatusOK {
						failedReads.Add(1)
					}
					time.Sleep(time.Millisecond)
				}
			})
			callers.Go(func() {
				for ; !finished.Load(); time.Sleep(time.Millisecond) {
					order := strconv.FormatInt(orders.Add(1), 10)
					if got := t.post(client, home, strings.NewReader(order)); got.status != http.StatusOK {
						failedWrites.Add(1)
					} else if _, ok := ran.Load(order); assert.True(t, ok, "order %s never ran", order) {
						writes.Add(1)
					}
				}
			})
		}
		grows := func(n *atomic.Int64, by int64) {
			target := n.Load() + by
			eventually(t, func() bool { return n.Load() >= target })
		}

		grows(&writes, 100)
		for _, r := range replicas {
			r.stop()
			grows(&writes, 100)
			r.start()
			grows(&r.requests, 10)
		}
		assert.Zero(t, failedReads.Load())
		assert.Zero(t, failedWrites.Load())
		assert.Positive(t, d.Stats().Retries)
		assert.Zero(t, standby.requests())

		for _, r := range replicas {
			r.stop()
		}
		grows(&reads, 200)
		grows(&failedWrites, 20)
		assert.Greater(t, standby.requests(), 150)

		for _, r := range replicas {
			r.start()
		}
		grows(&writes, 100)
		onStandby := standby.requests()
		grows(&reads, 100)
		assert.LessOrEqual(t, standby.requests(), onStandby+4, "at most the reads that were on their way")
		assert.LessOrEqual(t, failedReads.Load(), int64(2), "only a read that finds out about the outage")
		assert.Zero(t, d.Stats().StateChanges)
	})
}

func TestRequestsFollowAnUpdateThatSwapsTheEndpointAndTheStandby(t *testing.T) {
	w := newWire(t, 1)
	old, promoted := w.serve(echoTarget), w.serve(echoTarget)
	d := dependency(w, brace.Config{Endpoints: []string{old.URL}, Standby: []string{promoted.URL}})
	require.NoError(t, d.Update(brace.Config{Endpoints: []string{promoted.URL}, Standby: []string{old.URL}}))
	w.wantStatus(http.StatusOK, w.post(w.client(d), old.URL, strings.NewReader("order")))
	w.wantStatus(http.StatusOK, w.get(w.client(d), old.URL))
	assert.Equal(t, []int{0, 2}, []int{old.requests(), promoted.requests()})
}

// byName is a Base that serves every host with handler, without a network.
type byName http.HandlerFunc

func (handler byName) RoundTrip(req *http.Request) (*http.Response, error) {
	recorder := httptest.NewRecorder()
	time.Sleep(5 * time.Millisecond) // Calls that overlap use every endpoint.
	handler(recorder, req)
	return recorder.Result(), nil
}

func TestAnEndpointsRedirectToItselfKeepsTheBasePathAndTheCredentials(t *testing.T) {
	bases := map[string]string{"a.test": "/v1", "b.test": "/api", "c.test": "", "d.test": "/v1"}
	for name, location := range map[string]func(host string) string{
		"relative": func(string) string { return "new?q=1" },
		"a path":   func(host string) string { return bases[host] + "/new?q=1" },
		"absolute": func(host string) string { return "http://" + host + bases[host] + "/new?q=1" },
	} {
		w := newWire(t, 1)
		d := dependency(w, brace.Config{Endpoints: []string{"http://a.test/v1", "http://b.test/api", "http://c.test", "http://d.test/v1"}})
		c := w.clientWith(d, bracehttp.TransportConfig{Base: byName(func(w http.ResponseWriter, r *http.Request) {
			if path := strings.TrimPrefix(r.URL.RequestURI(), bases[r.URL.Host]); path == "/old" {
				w.Header().Set("Location", location(r.URL.Host))
				w.WriteHeader(http.StatusTemporaryRedirect)
			} else {
				_, _ = io.WriteString(w, path+" "+r.Header.Get("Authorization"))
			}
		})})
		bodies := w.bodiesOf(c, "http://a.test/v1/old", func(r *http.Request) { r.Header.Set("Authorization", "token") })
		assert.Equal(t, []string{"/new?q=1 token"}, bodies, name)
	}
}

func TestARedirectOutOfTheBasePathStaysOnTheHostThatSentIt(t *testing.T) {
	w := newWire(t, 1)
	d := dependency(w, brace.Config{Endpoints: []string{"http://a.test/v1", "http://b.test/api"}})
	c := w.clientWith(d, bracehttp.TransportConfig{Base: byName(func(w http.ResponseWriter, r *http.Request) {
		if strings.HasSuffix(r.URL.Path, "/old") {
			http.Redirect(w, r, "/files/"+r.URL.Host, http.StatusFound)
		} else {
			_, _ = io.WriteString(w, r.URL.String())
		}
	})})
	assert.ElementsMatch(t, []string{"http://a.test/files/a.test", "http://b.test/files/b.test"}, w.bodiesOf(c, "http://a.test/v1/old", unchanged))
}

func TestThePasswordInAnEndpointsURLGoesOnlyToThatEndpoint(t *testing.T) {
	w := newWire(t, 1)
	d := dependency(w, brace.Config{Endpoints: []string{"http://ann:1@a.test", "http://bob:2@b.test", "http://c.test"}})
	c := w.clientWith(d, bracehttp.TransportConfig{Base: byName(func(w http.ResponseWriter, r *http.Request) {
		user, password, _ := r.BasicAuth()
		_, _ = io.WriteString(w, r.URL.Host+" "+user+password)
	})})
	for _, home := range []string{"http://ann:1@a.test/", "http://c.test/"} {
		assert.ElementsMatch(t, []string{"a.test ann1", "b.test bob2", "c.test "}, w.bodiesOf(c, home, unchanged), home)
	}
	callers := []string{"a.test eve3", "b.test eve3", "c.test eve3"}
	assert.ElementsMatch(t, callers, w.bodiesOf(c, "http://eve:3@a.test/", unchanged))
	assert.ElementsMatch(t, callers, w.bodiesOf(c, "http://ann:1@a.test/", func(r *http.Request) { r.SetBasicAuth("eve", "3") }))
}
