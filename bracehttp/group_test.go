package bracehttp_test

import (
	"context"
	"net"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func groupClient(g *brace.Group, cfg bracehttp.TransportConfig) *http.Client {
	return &http.Client{Transport: bracehttp.NewGroupTransport(g, cfg)}
}

// pinTo sends requests for any host to o.
func (t *wire) pinTo(o *origin) bracehttp.TransportConfig {
	t.base.DialContext = func(ctx context.Context, network, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, network, o.Listener.Addr().String())
	}
	return bracehttp.TransportConfig{Base: t.base}
}

// opensAtOnce is a member that one failure opens for the rest of the test.
var opensAtOnce = brace.Config{
	Name: "webhooks", Timeout: ample,
	Retry:   brace.RetryConfig{MaxAttempts: 1},
	Breaker: brace.BreakerConfig{ConsecutiveFailures: 1, OpenFor: time.Hour},
}

func liveHeap() int64 {
	runtime.GC()
	var stats runtime.MemStats
	runtime.ReadMemStats(&stats)
	return int64(stats.HeapInuse)
}

func TestGroupKeeps50000HostsApartInUnder250MB(t *testing.T) {
	const hosts, deadEvery = 50_000, 10
	reached := 0
	base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
		if reached++; strings.HasPrefix(req.URL.Host, "dead") {
			return nil, &net.OpError{Op: "dial", Err: syscall.ECONNREFUSED}
		}
		return &http.Response{StatusCode: http.StatusNoContent}, nil
	})
	member := opensAtOnce
	member.Retry = brace.RetryConfig{BaseDelay: 1, MaxDelay: 1} // the default, without its waits
	before, group := liveHeap(), brace.NewGroup(brace.GroupConfig{Member: member})
	c := groupClient(group, bracehttp.TransportConfig{Base: base})
	deliver := func(kind string, i int) error {
		return fetch(c, newRequest(t.Context(), http.MethodPost, "https://"+kind+strconv.Itoa(i)+".test/hook", nil)).failure
	}

	for i := range hosts {
		if i%deadEvery == 0 {
			require.ErrorIs(t, deliver("dead", i), syscall.ECONNREFUSED)
		} else {
			require.NoError(t, deliver("healthy", i))
		}
	}
	for i := 0; i < hosts; i += deadEvery {
		require.ErrorIs(t, deliver("dead", i), brace.ErrBreakerOpen)
		require.NoError(t, deliver("healthy", i+1))
	}
	used, stats := liveHeap()-before, group.Stats()
	t.Logf("%d hosts take %d MB", hosts, used/1e6)
	assert.Less(t, used, int64(250e6))
	assert.Equal(t, hosts, stats.Members)
	assert.Equal(t, hosts/deadEvery, stats.OpenMembers)
	assert.Equal(t, hosts+hosts/deadEvery, reached, "a dead host is tried once")
}

func TestEvictionNeverLosesAPermitInUse(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		member := opensAtOnce
		member.Bulkhead.MaxConcurrent = 1
		group := brace.NewGroup(brace.GroupConfig{Member: member, MaxMembers: 2})
		c := groupClient(group, t.pinTo(t.serve(beginThen(200, hang), answer(200))))
		download := t.open(t.Context(), c, "http://busy.test")

		for i := range 20 {
			t.wantStatus(200, t.get(c, "http://other"+strconv.Itoa(i)+".test"))
		}
		assert.ErrorIs(t, t.get(c, "http://busy.test").err, brace.ErrBulkheadFull)
		assert.Equal(t, 2, group.Stats().Members)

		assert.NoError(t, download.Close())
		t.wantStatus(200, t.get(c, "http://busy.test"))
		assert.Zero(t, group.Stats().Bulkhead.InUse)
	})
}

func TestGroupCapsRequestsOverAllHosts(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		c := groupClient(brace.NewGroup(brace.GroupConfig{Member: opensAtOnce, MaxConcurrent: 2}), t.pinTo(t.serve(beginThen(200, hang))))
		t.open(t.Context(), c, "http://a.test")
		t.open(t.Context(), c, "http://b.test")
		assert.ErrorIs(t, t.get(c, "http://c.test").err, brace.ErrBulkheadFull)
	})
}

func TestSpellingsOfAHostShareAMember(test *testing.T) {
	t := newWire(test, 1)
	c := groupClient(brace.NewGroup(brace.GroupConfig{Member: opensAtOnce}), bracehttp.TransportConfig{Base: handlerAsBase(answer(500))})
	t.wantStatus(500, t.get(c, "https://shop.test/a"))
	for _, url := range []string{"https://SHOP.test/b", "https://shop.test:443", "http://shop.test:80"} {
		assert.ErrorIs(t, t.get(c, url).err, brace.ErrBreakerOpen, url)
	}
	t.wantStatus(500, t.get(c, "https://shop.test:8443"))
}

func TestGroupKeyPicksTheMember(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(answer(500), answer(200))
		c := groupClient(brace.NewGroup(brace.GroupConfig{Member: opensAtOnce}), bracehttp.TransportConfig{
			Base:     t.base,
			GroupKey: func(r *http.Request) string { return r.Header.Get("Tenant") },
		})
		t.wantStatus(500, t.get(c, o.URL, "Tenant", "a"))
		t.wantStatus(200, t.get(c, o.URL, "Tenant", "b"))
		assert.ErrorIs(t, t.get(c, o.URL, "Tenant", "a").err, brace.ErrBreakerOpen)
	})
}
