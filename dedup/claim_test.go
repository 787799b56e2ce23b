package dedup_test

import (
	"context"
	"fmt"
	"strconv"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/dedup"
)

// claimingStore is a memory store whose Claim and Release a test can replace.
type claimingStore struct {
	dedup.Store
	claim   func(context.Context, dedup.Claim) (dedup.Record, error)
	release func(context.Context, dedup.Claim) error
}

func newClaimingStore() *claimingStore {
	s := &claimingStore{Store: dedup.NewMemoryStore(dedup.MemoryConfig{})}
	s.heal()
	return s
}

func (s *claimingStore) heal() { s.claim, s.release = s.Store.Claim, s.Store.Release }

// loseReplies makes each claim land, and every call fail.
func (s *claimingStore) loseReplies() {
	s.claim = func(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
		_, _ = s.Store.Claim(ctx, c)
		return dedup.Record{}, errDown
	}
	s.release = func(context.Context, dedup.Claim) error { return errDown }
}

func (s *claimingStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	return s.claim(ctx, c)
}

func (s *claimingStore) Release(ctx context.Context, c dedup.Claim) error { return s.release(ctx, c) }

func requireOutcome(t *testing.T, want dedup.Outcome, runner *dedup.Runner, key string) {
	t.Helper()
	got, err := runner.Do(t.Context(), order(key), returns("paid"))
	require.Equal(t, want, got.Outcome, "key %s, with the error %v", key, err)
}

func TestRepeatRunsOnceAfterAClaimLandsLate(t *testing.T) {
	for name, knowsDeadline := range map[string]bool{"on another instance": true, "in a store that knows no deadline": false} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				store := newClaimingStore()
				store.claim = func(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
					if !knowsDeadline {
						c.Deadline = time.Time{}
					}
					time.AfterFunc(10*time.Second, func() { _, _ = store.Store.Claim(context.Background(), c) })
					<-ctx.Done()
					return dedup.Record{}, ctx.Err()
				}
				runner := dedup.NewRunner(store, dedup.Config{})
				requireOutcome(t, dedup.StoreFailure, runner, "k")

				store.heal()
				time.Sleep(time.Minute)
				if knowsDeadline {
					runner = dedup.NewRunner(store, dedup.Config{})
				}
				requireOutcome(t, dedup.Executed, runner, "k")
				assertReplays(t, runner, "k", "paid")
			})
		})
	}
}

func TestLaterRequestsWithdrawClaimsWhoseRepliesWereLost(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const keys = 40
		store := newClaimingStore()
		runner, other := dedup.NewRunner(store, dedup.Config{}), dedup.NewRunner(store.Store, dedup.Config{})
		store.loseReplies()
		for i := range keys {
			requireOutcome(t, dedup.StoreFailure, runner, strconv.Itoa(i))
		}
		time.Sleep(time.Minute)

		store.heal()
		releases, stuck := 0, ""
		store.release = func(ctx context.Context, c dedup.Claim) error {
			if releases++; releases == 1 || c.ID == stuck { // the first key's is never released
				stuck = c.ID
				return errDown
			}
			return store.Store.Release(ctx, c)
		}
		for range 4 {
			before := releases
			_, _ = runner.Do(t.Context(), order("unrelated"), returns("paid"))
			assert.LessOrEqual(t, releases-before, 16)
		}
		for i := 1; i < keys; i++ {
			requireOutcome(t, dedup.Executed, other, strconv.Itoa(i))
		}
	})
}

func TestWithdrawalThatOvertookItsClaimIsSentAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newClaimingStore()
		store.claim = func(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
			time.AfterFunc(time.Second, func() { _, _ = store.Store.Claim(ctx, c) })
			return dedup.Record{}, errDown
		}
		runner := dedup.NewRunner(store, dedup.Config{})
		requireOutcome(t, dedup.StoreFailure, runner, "k")
		store.heal()
		time.Sleep(time.Minute)
		requireOutcome(t, dedup.Executed, runner, "unrelated")
		requireOutcome(t, dedup.Executed, dedup.NewRunner(store, dedup.Config{}), "k")
	})
}

func TestWithdrawalSparesTheClaimOfWorkThatRan(t *testing.T) {
	store := newClaimingStore()
	runner := dedup.NewRunner(store, dedup.Config{})
	assert.Panics(t, func() {
		_, _ = runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) { panic("boom") })
	})
	store.loseReplies()
	requireOutcome(t, dedup.StoreFailure, runner, "k")
	store.heal()
	requireOutcome(t, dedup.Unknown, runner, "k")
}

func TestRunnerRemembersOnlyTheFirstFailedClaimsOfALongOutage(t *testing.T) {
	store := newClaimingStore()
	runner := dedup.NewRunner(store, dedup.Config{DisableWait: true, Lease: time.Hour})
	store.loseReplies()
	for i := range 4097 {
		requireOutcome(t, dedup.StoreFailure, runner, strconv.Itoa(i))
	}
	store.heal()
	requireOutcome(t, dedup.Conflict, runner, "4096")
	requireOutcome(t, dedup.Executed, runner, "4095")
}

func TestWaitBeforeAClaimEndsAfterOneTimeoutOrWhenTheCallerLeaves(t *testing.T) {
	for want, tc := range map[dedup.Outcome]struct{ patience, takes time.Duration }{
		dedup.StoreFailure: {time.Hour, 3 * time.Second},
		dedup.Canceled:     {time.Second, time.Second},
	} {
		synctest.Test(t, func(t *testing.T) {
			store := newClaimingStore()
			store.claim = func(ctx context.Context, _ dedup.Claim) (dedup.Record, error) {
				return dedup.Record{}, fmt.Errorf("pool: %w", dedup.BeforeClaim(ctx, func(ctx context.Context) error {
					<-ctx.Done()
					return ctx.Err()
				}))
			}
			store.release = func(context.Context, dedup.Claim) error {
				t.Error("a claim that was never sent was withdrawn")
				return nil
			}
			ctx, cancel := context.WithTimeout(t.Context(), tc.patience)
			defer cancel()
			start := time.Now()
			got, err := dedup.NewRunner(store, dedup.Config{}).Do(ctx, order("k"), mustNotRun(t))
			assert.Equal(t, want, got.Outcome)
			assert.ErrorIs(t, err, context.DeadlineExceeded)
			assert.Equal(t, tc.takes, time.Since(start))
		})
	}
}
