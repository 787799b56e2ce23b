package braceredis_test

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

var durableConfig = []string{"appendonly yes", "appendfsync always"}

func TestCheckNamesEachSettingThatLosesRecords(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, durableConfig...)
	client := server.Client()
	for _, tc := range []struct{ name, bad, good string }{
		{"maxmemory-policy", "allkeys-lru", "noeviction"},
		{"maxmemory-policy", "volatile-ttl", "noeviction"},
		{"appendfsync", "everysec", "always"},
		{"no-appendfsync-on-rewrite", "yes", "no"},
		{"appendonly", "no", "yes"},
	} {
		require.NoError(t, storeOn(client).Check(t.Context()))
		require.NoError(t, client.ConfigSet(t.Context(), tc.name, tc.bad).Err())
		err := storeOn(client).Check(t.Context())
		require.Error(t, err)
		assert.Regexp(t, "^braceredis: "+server.Addr+": "+tc.name+" is "+tc.bad+", so .*; want "+tc.good+"$", err.Error())
		require.NoError(t, client.ConfigSet(t.Context(), tc.name, tc.good).Err())
	}
}

func TestCheckSaysWhatItCannotRead(t *testing.T) {
	t.Parallel()
	server := redistest.Start(t, `rename-command CONFIG ""`, "maxmemory-policy volatile-lru")
	wrapped := struct{ redis.UniversalClient }{server.Client()}
	err := storeOn(wrapped).Check(t.Context())
	assert.ErrorContains(t, err, "maxmemory-policy is volatile-lru")
	assert.ErrorContains(t, err, "appendonly is no")
	assert.ErrorContains(t, err, "cannot tell whether appendfsync is always: ERR unknown command")

	server.Kill()
	assert.ErrorContains(t, storeOn(wrapped).Check(t.Context()), "cannot read the settings")
}

func TestCheckNamesARingEvenOfDurableShards(t *testing.T) {
	t.Parallel()
	a, b := redistest.Start(t, durableConfig...), redistest.Start(t, durableConfig...)
	ring := redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": a.Addr, "b": b.Addr}})
	defer ring.Close()
	err := storeOn(ring).Check(t.Context())
	require.ErrorContains(t, err, "redis.Ring")
	assert.NotContains(t, err.Error(), "\n")
}

func TestCheckAsksEveryNodeOfACluster(t *testing.T) {
	t.Parallel()
	cluster := redistest.StartCluster(t)
	require.NoError(t, cluster.Nodes[1].Client().ConfigSet(t.Context(), "maxmemory-policy", "allkeys-lfu").Err())
	err := storeOn(cluster.Client()).Check(t.Context())
	for _, addr := range cluster.Addrs {
		require.ErrorContains(t, err, addr+": appendonly is no")
	}
	assert.ErrorContains(t, err, cluster.Addrs[1]+": maxmemory-policy is allkeys-lfu")
	assert.Equal(t, 1, strings.Count(err.Error(), "maxmemory-policy"))
}
