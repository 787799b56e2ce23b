package braceredis

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/redis/go-redis/v9"
)

// Check returns an error that names each part of the set-up that lets Redis lose
// a record, and so lets a key run twice. Call it when the service starts.
//
// It reports a server that may evict keys or that does not write each record to
// disk, and a [redis.Ring]. It changes nothing. It asks every node of a Cluster,
// but only the current master of a Sentinel. A server that cannot be reached is
// an error too, as is a setting that cannot be read: many hosted servers refuse
// CONFIG GET, which is the only way to learn appendfsync.
func (s *Store) Check(ctx context.Context) error {
	var errs []error
	switch client := s.client.(type) {
	case *redis.Ring:
		errs = append(checkNodes(ctx, client.ForEachShard), errRing)
	case *redis.ClusterClient:
		errs = checkNodes(ctx, client.ForEachShard)
	case *redis.Client:
		errs = checkServer(ctx, client, client.Options().Addr)
	default:
		errs = checkServer(ctx, client, "the server")
	}
	return errors.Join(errs...)
}

var errRing = errors.New("braceredis: the client is a redis.Ring, which moves keys to another shard when one is down, " +
	"where they run again; want a single-node, Sentinel or Cluster client")

func checkNodes(ctx context.Context, forEach func(context.Context, func(context.Context, *redis.Client) error) error) []error {
	var mu sync.Mutex
	var errs []error
	if err := forEach(ctx, func(ctx context.Context, node *redis.Client) error {
		found := checkServer(ctx, node, node.Options().Addr)
		mu.Lock()
		defer mu.Unlock()
		errs = append(errs, found...)
		return nil
	}); err != nil {
		return []error{fmt.Errorf("braceredis: cannot list the nodes: %w", err)}
	}
	slices.SortFunc(errs, func(a, b error) int { return strings.Compare(a.Error(), b.Error()) })
	return errs
}

// durableSettings are what a server needs to keep every record.
var durableSettings = []struct{ name, want, otherwise string }{
	{"maxmemory-policy", "noeviction", "a full server evicts records"},
	{"appendonly", "yes", "a restart loses records"},
	{"appendfsync", "always", "a crash of the host loses the latest records"},
	{"no-appendfsync-on-rewrite", "no", "a crash of the host during a rewrite loses records"},
}

func checkServer(ctx context.Context, client redis.Cmdable, server string) (errs []error) {
	settings, err := settingsInConfig(ctx, client)
	if refused := redis.Error(nil); errors.As(err, &refused) {
		settings = settingsInInfo(ctx, client)
	} else if err != nil {
		return []error{fmt.Errorf("braceredis: %s: cannot read the settings: %w", server, err)}
	}
	for _, s := range durableSettings {
		switch value, known := settings[s.name]; {
		case !known && err != nil:
			errs = append(errs, fmt.Errorf("braceredis: %s: cannot tell whether %s is %s: %w", server, s.name, s.want, err))
		case !known:
			errs = append(errs, fmt.Errorf("braceredis: %s: cannot tell whether %s is %s: CONFIG GET omits it", server, s.name, s.want))
		case value != s.want:
			errs = append(errs, fmt.Errorf("braceredis: %s: %s is %s, so %s; want %s", server, s.name, value, s.otherwise, s.want))
		}
	}
	return errs
}

func settingsInConfig(ctx context.Context, client redis.Cmdable) (map[string]string, error) {
	settings := make(map[string]string)
	for _, s := range durableSettings {
		found, err := client.ConfigGet(ctx, s.name).Result()
		if err != nil {
			return nil, err
		}
		maps.Copy(settings, found)
	}
	return settings, nil
}

// settingsInInfo returns those settings that INFO gives away, if it is allowed.
func settingsInInfo(ctx context.Context, client redis.Cmdable) map[string]string {
	settings := make(map[string]string)
	for line := range strings.Lines(client.Info(ctx).Val()) {
		switch field, value, _ := strings.Cut(strings.TrimSpace(line), ":"); {
		case field == "maxmemory_policy":
			settings["maxmemory-policy"] = value
		case field == "aof_enabled" && value == "1":
			settings["appendonly"] = "yes"
		case field == "aof_enabled":
			settings["appendonly"] = "no"
		}
	}
	return settings
}
