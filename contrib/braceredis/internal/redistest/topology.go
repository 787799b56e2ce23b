package redistest

import (
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

// Cluster is a Redis Cluster of three masters.
type Cluster struct {
	Nodes []*Server
	Addrs []string
}

// StartCluster returns once every node serves its slots, after about 2 seconds.
func StartCluster(t testing.TB) *Cluster {
	t.Helper()
	const nodes, slots = 3, 16384
	var c Cluster
	var clients []*redis.Client
	for i := range nodes {
		busPort := freePort(t)
		node := Start(t, "cluster-enabled yes", "cluster-port "+busPort, "cluster-announce-ip "+host)
		client := node.Client()
		require.NoError(t, client.Do(t.Context(), "cluster", "set-config-epoch", i+1).Err())
		require.NoError(t, client.ClusterAddSlotsRange(t.Context(), i*slots/nodes, (i+1)*slots/nodes-1).Err())
		for _, earlier := range clients {
			require.NoError(t, earlier.Do(t.Context(), "cluster", "meet", host, node.port, busPort).Err())
		}
		c.Nodes, c.Addrs, clients = append(c.Nodes, node), append(c.Addrs, node.Addr), append(clients, client)
	}
	for _, client := range clients {
		waitFor(t, "the cluster to form", func() bool {
			return strings.Contains(client.ClusterInfo(t.Context()).Val(), "cluster_state:ok")
		})
	}
	return &c
}

// Client returns a client with default options, closed when the test ends.
func (c *Cluster) Client() *redis.ClusterClient {
	return closeLater(c.Nodes[0].t, redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs}))
}

// MasterName is the name under which a [Sentinel] knows its master.
const MasterName = "brace"

// Sentinel is a master, its replica, and one sentinel that watches them.
type Sentinel struct {
	Master, Replica, Sentinel *Server
}

// StartSentinel returns once the replica is in sync.
func StartSentinel(t testing.TB) *Sentinel {
	t.Helper()
	master := Start(t, "repl-diskless-sync-delay 0")
	replica := Start(t, fmt.Sprintf("replicaof %s %s", host, master.port))
	client := replica.Client()
	waitFor(t, "the replica to sync", func() bool {
		return strings.Contains(client.Info(t.Context(), "replication").Val(), "master_link_status:up")
	})
	sentinel := start(t, []string{"--sentinel"}, []string{
		fmt.Sprintf("sentinel monitor %s %s %s 1", MasterName, host, master.port),
	})
	return &Sentinel{Master: master, Replica: replica, Sentinel: sentinel}
}

// Client returns a failover client with default options, closed when the test ends.
func (s *Sentinel) Client() *redis.Client {
	options := &redis.FailoverOptions{MasterName: MasterName, SentinelAddrs: []string{s.Sentinel.Addr}}
	return closeLater(s.Sentinel.t, redis.NewFailoverClient(options))
}

// Failover lets the replica catch up, promotes it, and kills the old master.
func (s *Sentinel) Failover() {
	t := s.Sentinel.t
	t.Helper()
	master, replica := s.Master.Client(), s.Replica.Client()
	require.NoError(t, master.Set(t.Context(), "redistest:caught-up", 1, 0).Err())
	waitFor(t, "the replica to catch up", func() bool { return replica.Exists(t.Context(), "redistest:caught-up").Val() == 1 })

	sentinel := redis.NewSentinelClient(&redis.Options{Addr: s.Sentinel.Addr})
	defer sentinel.Close()
	waitFor(t, "a failover to begin", func() bool { return sentinel.Failover(t.Context(), MasterName).Err() == nil })
	waitFor(t, "the replica's promotion", func() bool {
		return strings.Join(sentinel.GetMasterAddrByName(t.Context(), MasterName).Val(), ":") == s.Replica.Addr
	})
	s.Master.Kill()
}
