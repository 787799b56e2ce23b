package braceredis

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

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
// appendfsync always; [Store.Check] looks for these. A failover can lose the
// latest records even so, because replication is asynchronous. A full Redis
// refuses new keys, and still records the work that is running.
type Store struct {
	client redis.UniversalClient
	prefix string
	clock  atomic.Pointer[clockReading] // from the latest claim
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
	s := &Store{client: client, prefix: cmp.Or(cfg.Prefix, "brace:dedup:")}
	s.clock.Store(&clockReading{})
	return s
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
	record, clock, err := s.claim(ctx, c, s.clock.Load())
	if errors.Is(err, errLateClaim) && time.Now().Before(c.Deadline) {
		// It was not late, so the last reading was missing, wrong, or another node's.
		record, _, err = s.claim(ctx, c, clock)
	}
	if redis.HasErrorPrefix(err, "OOM") {
		err = fmt.Errorf("%w: %w", dedup.ErrStoreFull, err)
	}
	if err != nil {
		return dedup.Record{}, fmt.Errorf("braceredis: claim: %w", err)
	}
	return record, nil
}

var errLateClaim = fmt.Errorf("it is past its deadline: %w", context.DeadlineExceeded)

// claim converts the deadline of c with clock, and returns a newer reading.
func (s *Store) claim(ctx context.Context, c dedup.Claim, clock *clockReading) (dedup.Record, *clockReading, error) {
	var deadline []byte
	if !c.Deadline.IsZero() {
		if time.Now().After(c.Deadline) {
			return dedup.Record{}, nil, errLateClaim
		}
		deadline = strconv.AppendInt(nil, clock.toRedis(c.Deadline), 10)
	}
	reply, err := s.run(ctx, claimRecordScript, c, deadline).StringSlice()
	if err != nil {
		return dedup.Record{}, nil, err
	}
	now, err := strconv.ParseInt(reply[0], 10, 64)
	if err != nil {
		return dedup.Record{}, nil, err
	}
	clock = &clockReading{received: time.Now(), now: now}
	s.clock.Store(clock)

	record := dedup.Record{State: recordStates[reply[1]]}
	switch reply[1] {
	case "late":
		err = errLateClaim
	case "done":
		record.Result = []byte(reply[2])
	}
	return record, clock, err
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

// run passes a claim's deadline, or a completion's result, as operand.
func (s *Store) run(ctx context.Context, script *redis.Script, c dedup.Claim, operand []byte) *redis.Cmd {
	return script.Run(ctx, s.client, []string{s.prefix + c.ID},
		c.Owner, c.Fingerprint, c.Lease.Milliseconds(), c.TTL.Milliseconds(), c.TakeOver, operand)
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
