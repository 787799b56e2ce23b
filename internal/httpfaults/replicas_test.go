package httpfaults

import (
	"crypto/tls"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"net/netip"
	"slices"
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
)

// A headless service is servers on one port of several loopback addresses, behind one name.
type headless struct {
	*testing.T
	name, port string
	secure     bool
	handler    http.HandlerFunc

	mu      sync.Mutex
	listed  []netip.Addr
	servers map[netip.Addr]*http.Server
}

func newHeadless(t *testing.T, secure bool, h http.HandlerFunc) *headless {
	s := &headless{T: t, port: "0", secure: secure, handler: h, servers: map[netip.Addr]*http.Server{}}
	s.name = newName(func() []netip.Addr {
		s.mu.Lock()
		defer s.mu.Unlock()
		return slices.Clone(s.listed)
	})
	return s
}

func pod(n byte) netip.Addr { return netip.AddrFrom4([4]byte{127, 0, 7, n}) }

func (s *headless) start(ip netip.Addr) {
	l, err := net.Listen("tcp", net.JoinHostPort(ip.String(), s.port))
	if err != nil && s.port == "0" {
		s.Skipf("this system has only one loopback address: %v", err)
	}
	require.NoError(s, err)
	s.port = strconv.Itoa(l.Addr().(*net.TCPAddr).Port)
	if s.secure {
		l = tls.NewListener(l, &tls.Config{Certificates: []tls.Certificate{certificate}, NextProtos: []string{"h2", "http/1.1"}})
	}
	server := &http.Server{Handler: s.handler, ErrorLog: log.New(io.Discard, "", 0)}
	go func() { _ = server.Serve(l) }()
	s.Cleanup(func() { _ = server.Close() })
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed, s.servers[ip] = append(s.listed, ip), server
}

// kill ends a server in the middle of its requests.
func (s *headless) kill(ip netip.Addr) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listed = slices.DeleteFunc(s.listed, func(listed netip.Addr) bool { return listed == ip })
	require.NoError(s, s.servers[ip].Close())
}

func (s *headless) host() string { return net.JoinHostPort(s.name, s.port) }

func getOK(t *testing.T, c *http.Client, url string) string {
	resp, err := c.Get(url)
	if !assert.NoError(t, err) {
		return ""
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	assert.NoError(t, err)
	assert.Equal(t, http.StatusOK, resp.StatusCode)
	return string(body)
}

func search(t *testing.T, endpoint string, base http.RoundTripper) (*brace.Dependency, *http.Client) {
	d, err := brace.New(brace.Config{Name: "search", Timeout: 30 * time.Second, Endpoints: []string{endpoint}})
	require.NoError(t, err)
	c := &http.Client{Transport: bracehttp.NewTransport(d, bracehttp.TransportConfig{Base: base})}
	t.Cleanup(c.CloseIdleConnections)
	return d, c
}

func knows(d *brace.Dependency, ip netip.Addr) bool {
	return slices.ContainsFunc(d.Endpoints(), func(e brace.EndpointStats) bool { return strings.Contains(e.Address, ip.String()) })
}

func TestReplicasBehindOneNameAreReplacedUnderLoad(t *testing.T) {
	var writes sync.Map
	s := newHeadless(t, false, func(_ http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodPost {
			_, twice := writes.LoadOrStore(r.URL.Path, true)
			assert.False(t, twice, "%s ran twice", r.URL.Path)
		}
		time.Sleep(2 * time.Millisecond)
	})
	for n := range byte(3) {
		s.start(pod(1 + n))
	}
	d, c := search(t, "dns+http://"+s.host(), nil)

	var load sync.WaitGroup
	var done atomic.Bool
	var reads, sent, written atomic.Int64
	for range 4 {
		load.Go(func() {
			for ; !done.Load(); reads.Add(1) {
				getOK(t, c, "http://search/items")
			}
		})
		load.Go(func() {
			for !done.Load() {
				if resp, err := c.Post(fmt.Sprint("http://search/orders/", sent.Add(1)), "text/plain", strings.NewReader("1")); err == nil {
					written.Add(1)
					_ = resp.Body.Close()
				}
			}
		})
	}
	defer load.Wait()
	defer done.Store(true)
	for n := range byte(3) {
		before := reads.Load()
		require.Eventually(t, func() bool { return reads.Load() > before+300 && knows(d, pod(1+n)) }, time.Minute, time.Millisecond)
		s.start(pod(4 + n))
		s.kill(pod(1 + n))
		require.Eventually(t, func() bool { return knows(d, pod(4+n)) && !knows(d, pod(1+n)) }, time.Minute, time.Millisecond)
	}
	done.Store(true)
	load.Wait()
	assert.Len(t, d.Endpoints(), 3)
	assert.Less(t, sent.Load()-written.Load(), int64(40), "only writes on a server's open connections are lost with it")
}

func TestAnAddressOfANameKeepsTheHostHeaderAndTheTLSName(t *testing.T) {
	for name, c := range map[string]struct {
		base    http.RoundTripper
		reached int
	}{
		"the default Base": {nil, 3},
		"a zero Transport": {new(http.Transport), 3},
		"a wrapper":        {wrapper{standardTransport(t)}, 1},
	} {
		t.Run(name, func(t *testing.T) {
			var s *headless
			s = newHeadless(t, true, func(w http.ResponseWriter, r *http.Request) {
				assert.Equal(t, s.host(), r.Host)
				assert.Equal(t, s.name, r.TLS.ServerName)
				assert.Equal(t, 2, r.ProtoMajor)
				if r.URL.Path == "/v1/old" {
					http.Redirect(w, r, "https://"+r.Host+"/v1/new", http.StatusFound)
					return
				}
				assert.Equal(t, "/v1/new", r.URL.Path)
				_, _ = fmt.Fprint(w, r.Context().Value(http.LocalAddrContextKey))
			})
			for n := range byte(3) {
				s.start(pod(1 + n))
			}
			d, client := search(t, "dns+https://"+s.host()+"/v1", c.base)
			getOK(t, client, "https://search/new")
			require.Eventually(t, func() bool { return len(d.Endpoints()) == 3 }, time.Minute, time.Millisecond)

			reached := map[string]bool{}
			require.Eventually(t, func() bool {
				// With the redirect these are four requests. Three would keep in step with the turns.
				reached[getOK(t, client, "https://search/old")] = true
				reached[getOK(t, client, "https://search/new")] = true
				reached[getOK(t, client, "https://"+s.host()+"/v1/new")] = true
				return len(reached) >= c.reached
			}, time.Minute, time.Millisecond)
		})
	}
}

func TestARetryAfterA503TakesANewConnection(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		var first atomic.Value
		var unavailable atomic.Int64
		s := newHeadless(t, http2, func(w http.ResponseWriter, r *http.Request) {
			if first.CompareAndSwap(nil, r.RemoteAddr); first.Load() == r.RemoteAddr {
				unavailable.Add(1)
				w.WriteHeader(http.StatusServiceUnavailable)
			}
		})
		s.start(pod(1))
		c := newClient(t, dependency(t, brace.Config{}))
		for range 200 {
			getOK(t, c, map[bool]string{false: "http://", true: "https://"}[http2]+s.host())
		}
		assert.EqualValues(t, 1, unavailable.Load())
	})
}
