package httpfaults

import (
	"context"
	"net/netip"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func addressesOf(d *brace.Dependency) (addresses []string) {
	for _, e := range d.Endpoints() {
		addresses = append(addresses, e.Address)
	}
	return addresses
}

// callAndSee makes a call that sends nothing, and returns where it would have gone.
func callAndSee(t *testing.T, d *brace.Dependency) (endpoint, host string) {
	assert.NoError(t, d.Do(t.Context(), func(ctx context.Context) error {
		endpoint, host = brace.Endpoint(ctx), brace.EndpointHost(ctx)
		return nil
	}))
	return endpoint, host
}

func TestANameIsLookedUpAgainOnUseAndNoCallWaitsForThat(t *testing.T) {
	t.Parallel()
	var lookups atomic.Int64
	answers := make(chan []netip.Addr)
	name := newName(func() []netip.Addr { lookups.Add(1); return <-answers })
	d := dependency(t, brace.Config{Endpoints: []string{"dns+" + name + ":6379"}})
	assert.Zero(t, lookups.Load())

	endpoint, _ := callAndSee(t, d)
	assert.Equal(t, name+":6379", endpoint, "until the first answer")
	answers <- []netip.Addr{pod(1)}
	require.Eventually(t, func() bool { return knows(d, pod(1)) }, time.Minute, time.Millisecond)
	lookedUp := time.Now()

	require.NoError(t, d.Update(brace.Config{Endpoints: []string{"dns+" + name + ":6380"}}))
	require.Eventually(t, func() bool {
		endpoint, host := callAndSee(t, d)
		assert.Equal(t, "127.0.7.1:6380", endpoint)
		assert.Equal(t, name+":6380", host)
		return lookups.Load() == 2
	}, time.Minute, 10*time.Millisecond)
	assert.Greater(t, time.Since(lookedUp), 9*time.Second)

	close(answers) // The name server fails from now on.
	assert.Never(t, func() bool { return !knows(d, pod(1)) }, 200*time.Millisecond, time.Millisecond)
}

func TestANameWithTooManyAddressesUsesARandomSubset(t *testing.T) {
	name := newName(func() (all []netip.Addr) {
		for n := range byte(200) {
			all = append(all, pod(n))
		}
		return all
	})
	cfg := brace.Config{Endpoints: []string{"dns+" + name + ":80"}}
	for n := range 950 {
		cfg.Standby = append(cfg.Standby, netip.AddrPortFrom(pod(1), uint16(1+n)).String())
	}
	subset := func() []string {
		d := dependency(t, cfg)
		callAndSee(t, d)
		require.Eventually(t, func() bool { return len(d.Endpoints()) == 1000 }, time.Minute, time.Millisecond)
		return addressesOf(d)[:50]
	}
	first := subset()
	assert.NotElementsMatch(t, first, subset())
}
