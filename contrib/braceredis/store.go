package braceredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace/dedup"
)

// StoreConfig configures a [Store].
type StoreConfig struct {
	// Prefix starts the name of every key. Services that share a Redis need
	// different ones. Default "brace:dedup:".
	Prefix string `json:"prefix" yaml:"prefix"`
}

// Validate reports a field that is not allowed.
func (c StoreConfig) Validate() error {
	if strings.ContainsAny(c.Prefix, "{}") {
		return fmt.Errorf("braceredis: StoreConfig.Prefix is %q; want no braces, which would put every record in one Cluster slot", c.Prefix)
	}
	return nil
}

// Store is a [dedup.Store] in Redis. Each step is one script on one key, and
// leases run on Redis's clock.
//
// A key runs at most once only while Redis keeps its record. That takes
// maxmemory-policy noeviction and, to survive a restart, appendonly yes with
// appendfsync always. A failover can lose the latest records even so.
type Store struct {
	client redis.Scripter
	prefix string
}

// NewStore returns a Store that uses client, and never closes it. Set the
// client's ContextTimeoutEnabled, or its own timeouts apply in place of
// [dedup.Config.StoreTimeout]. NewStore panics if client is nil or cfg is invalid.
func NewStore(client redis.UniversalClient, cfg StoreConfig) *Store {
	if client == nil {
		panic(errors.New("braceredis: NewStore's client is nil; want a go-redis client"))
	}
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	return &Store{client: client, prefix: cmp.Or(cfg.Prefix, "brace:dedup:")}
}

var recordStates = map[string]dedup.State{
	"mismatch":  dedup.StateMismatch,
	"done":      dedup.StateDone,
	"acquired":  dedup.StateAcquired,
	"running":   dedup.StateRunning,
	"abandoned": dedup.StateAbandoned,
}

// Claim implements [dedup.Store].
func (s *Store) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	reply, err := s.run(ctx, claimRecordScript, c, nil).StringSlice()
	if redis.HasErrorPrefix(err, "OOM") {
		err = fmt.Errorf("%w: %w", dedup.ErrStoreFull, err)
	}
	if err != nil {
		return dedup.Record{}, fmt.Errorf("braceredis: claim: %w", err)
	}
	record := dedup.Record{State: recordStates[reply[0]]}
	if record.State == dedup.StateDone {
		record.Result = []byte(reply[1])
	}
	return record, nil
}

// Renew implements [dedup.Store].
func (s *Store) Renew(ctx context.Context, c dedup.Claim) error {
	return ownerReply("renew", s.run(ctx, renewRecordScript, c, nil))
}

// Complete implements [dedup.Store].
func (s *Store) Complete(ctx context.Context, c dedup.Claim, result []byte) error {
	return ownerReply("complete", s.run(ctx, completeRecordScript, c, result))
}

// Release implements [dedup.Store].
func (s *Store) Release(ctx context.Context, c dedup.Claim) error {
	return ownerReply("release", s.run(ctx, releaseRecordScript, c, nil))
}

func (s *Store) run(ctx context.Context, script *redis.Script, c dedup.Claim, result []byte) *redis.Cmd {
	return script.Run(ctx, s.client, []string{s.prefix + c.ID},
		c.Owner, c.Fingerprint, c.Lease.Milliseconds(), c.TTL.Milliseconds(), c.TakeOver, result)
}

// ownerReply reads the reply of a script that only the record's owner may run.
func ownerReply(step string, cmd *redis.Cmd) error {
	allowed, err := cmd.Bool()
	if err != nil {
		return fmt.Errorf("braceredis: %s: %w", step, err)
	}
	if !allowed {
		return dedup.ErrLeaseLost
	}
	return nil
}
