package storetest

import (
	"context"
	"crypto/rand"
	"time"

	"github.com/brace-go/brace/dedup"
)

func timelyClaimIsAccepted(h harness) {
	c := newClaim()
	c.Deadline = time.Now().Add(long)
	h.claim(c, dedup.StateAcquired)
	c.Deadline = time.Now().Add(-long) // work may go on past its claim's deadline
	h.renew(c, nil)
	h.complete(c, "paid", nil)
	h.replays(repeatOf(c), "paid")
}

func lateClaimTakesNothing(h harness) {
	c := newClaim()
	c.Deadline = time.Now().Add(-time.Second)
	record, err := h.Store.Claim(h.Context(), c)
	h.releaseLater(c)
	if err == nil && record.State == dedup.StateAcquired {
		const flaw = "Claim acquired the key after its Deadline, so a repeat on another instance would be told that the outcome is unknown"
		if !h.Strict {
			h.Skip(flaw)
		}
		h.Fatal(flaw)
	}
	h.claim(repeatOf(c), dedup.StateAcquired)
}

// frozenStore keeps back each claim and loses each release, until it thaws.
type frozenStore struct {
	dedup.Store
	thawed bool
	held   []dedup.Claim
}

func (s *frozenStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	if s.thawed {
		return s.Store.Claim(ctx, c)
	}
	s.held = append(s.held, c)
	return dedup.Record{}, context.DeadlineExceeded
}

func (s *frozenStore) Release(ctx context.Context, c dedup.Claim) error {
	if s.thawed {
		return s.Store.Release(ctx, c)
	}
	return context.DeadlineExceeded
}

func repeatRunsOnceAfterAClaimLandsLate(h harness) {
	store := &frozenStore{Store: h.Store}
	runner := dedup.NewRunner(store, dedup.Config{StoreTimeout: long, DisableWait: true})
	req, runs := dedup.Request{Scope: "storetest", Key: rand.Text()}, 0
	send := func(want dedup.Outcome) {
		h.Helper()
		result, err := runner.Do(h.Context(), req, func(context.Context) ([]byte, error) {
			runs++
			return nil, nil
		})
		if result.Outcome != want {
			h.Fatalf("the request's outcome is %q, error %v; want %q", result.Outcome, err, want)
		}
	}
	send(dedup.StoreFailure)
	send(dedup.StoreFailure)

	store.thawed = true
	for _, c := range store.held {
		_, _ = h.Store.Claim(h.Context(), c) // nobody waits for this answer any more
		h.releaseLater(c)
	}
	send(dedup.Executed)
	send(dedup.Replayed)
	if runs != 1 {
		h.Errorf("the work ran %d times; want 1", runs)
	}
}
