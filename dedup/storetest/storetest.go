// Package storetest checks that a [dedup.Store] keeps its contract.
package storetest

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"testing"
	"time"

	"github.com/brace-go/brace/dedup"
)

// Config says what [Run] checks.
type Config struct {
	// Store is the store to check. The checks use random keys, so it need not be
	// empty. Required.
	Store dedup.Store `json:"-" yaml:"-"`
	// Sleep lets time pass on the store's clock. Default [time.Sleep].
	Sleep func(time.Duration) `json:"-" yaml:"-"`
	// Strict fails a store that ignores [dedup.Claim.Deadline]. Set it for a store
	// that several instances share. Default: that check is skipped if it fails.
	Strict bool `json:"strict" yaml:"strict"`
}

// Validate reports a missing field.
func (c Config) Validate() error {
	if c.Store == nil {
		return errors.New("storetest: Config.Store is nil; want the store to check")
	}
	return nil
}

// Run runs each check as a subtest, in about a second in all. The checks of
// leases are skipped for a store that sets [dedup.Record.WithTx], which has none.
func Run(t *testing.T, cfg Config) {
	t.Helper()
	if err := cfg.Validate(); err != nil {
		t.Fatal(err)
	}
	if cfg.Sleep == nil {
		cfg.Sleep = time.Sleep
	}
	for _, c := range checks {
		t.Run(c.name, func(t *testing.T) { c.run(harness{t, cfg}) })
	}
}

// A check waits out a short period, and never a long one. None has to act
// before a short period ends, so a slow machine cannot fail it.
const (
	short = 30 * time.Millisecond
	long  = time.Hour
)

type harness struct {
	*testing.T
	Config
}

func newClaim() dedup.Claim {
	id := sha256.Sum256([]byte(rand.Text()))
	return dedup.Claim{ID: hex.EncodeToString(id[:]), Fingerprint: "v1:pay-10", Owner: rand.Text(), Lease: long, TTL: long}
}

// repeatOf returns another request's claim for the same key and payload.
func repeatOf(c dedup.Claim) dedup.Claim {
	return dedup.Claim{ID: c.ID, Fingerprint: c.Fingerprint, Owner: rand.Text(), Lease: long, TTL: long}
}

func takeOverOf(c dedup.Claim) dedup.Claim {
	c = repeatOf(c)
	c.TakeOver = true
	return c
}

func mismatchOf(c dedup.Claim) dedup.Claim {
	c = takeOverOf(c)
	c.Fingerprint = "v1:pay-99"
	return c
}

var stateNames = map[dedup.State]string{
	dedup.StateMismatch: "StateMismatch", dedup.StateDone: "StateDone", dedup.StateAcquired: "StateAcquired",
	dedup.StateRunning: "StateRunning", dedup.StateAbandoned: "StateAbandoned",
}

func (h harness) claim(c dedup.Claim, want dedup.State) dedup.Record {
	h.Helper()
	record, err := h.Store.Claim(h.Context(), c)
	if record.State == dedup.StateAcquired {
		h.releaseLater(c)
	}
	if err != nil || record.State != want {
		h.Fatalf("Claim returned state %d %s, error %v; want %s", record.State, stateNames[record.State], err, stateNames[want])
	}
	return record
}

// releaseLater ends any transaction that the check leaves open.
func (h harness) releaseLater(c dedup.Claim) {
	h.Cleanup(func() { _ = h.Store.Release(context.Background(), c) })
}

func (h harness) acquireLease(c dedup.Claim) {
	h.Helper()
	if h.claim(c, dedup.StateAcquired).WithTx != nil {
		h.Skip("the store holds a transaction, not a lease")
	}
}

func (h harness) replays(c dedup.Claim, want string) {
	h.Helper()
	if got := string(h.claim(c, dedup.StateDone).Result); got != want {
		h.Fatalf("Claim returned the result %.40q (%d bytes); want %.40q (%d bytes)", got, len(got), want, len(want))
	}
}

func (h harness) renew(c dedup.Claim, want error) {
	h.Helper()
	h.expect("Renew", h.Store.Renew(h.Context(), c), want)
}

func (h harness) complete(c dedup.Claim, result string, want error) {
	h.Helper()
	h.expect("Complete", h.Store.Complete(h.Context(), c, []byte(result)), want)
}

func (h harness) release(c dedup.Claim, want error) {
	h.Helper()
	h.expect("Release", h.Store.Release(h.Context(), c), want)
}

func (h harness) expect(method string, got, want error) {
	h.Helper()
	if !errors.Is(got, want) {
		h.Fatalf("%s returned %v; want %v", method, got, want)
	}
}

func (h harness) outwaitShort() { h.Sleep(3 * short) }
