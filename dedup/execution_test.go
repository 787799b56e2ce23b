package dedup_test

import (
	"context"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/dedup"
)

func TestLeaseIsRenewedWhileTheWorkRuns(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(nil, dedup.Config{TakeOver: true, DisableWait: true})
		wait := startSlow(t, runner, 5*time.Minute, returns("paid")) // past its timeout too
		for range 40 {
			time.Sleep(7 * time.Second)
			_, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
			assert.ErrorIs(t, err, dedup.ErrConflict)
		}
		wait()
		assertReplays(t, runner, "k", "paid")
	})
}

func TestOwnerThatLostItsLeaseIsStoppedAndChangesNothing(t *testing.T) {
	for name, then := range map[string]work{"complete": returns("old"), "release": releases} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				start := time.Now()
				store := newFaultyStore().failing("Renew", func() bool { return time.Since(start) < 18*time.Second })
				heir := dedup.NewRunner(store.Store, dedup.Config{TakeOver: true})
				time.AfterFunc(16*time.Second, func() { _, _ = heir.Do(t.Context(), order("k"), returns("new")) })

				got, _ := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), order("k"), func(ctx context.Context) ([]byte, error) {
					<-ctx.Done()
					assert.ErrorIs(t, context.Cause(ctx), dedup.ErrLeaseLost)
					return then(ctx)
				})
				assert.Equal(t, 20*time.Second, time.Since(start))
				assert.Equal(t, dedup.Unrecorded, got.Outcome)
				assertReplays(t, heir, "k", "new")
			})
		})
	}
}

func TestOwnerCutOffFromTheStoreStopsWhenOthersMayTakeOver(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(newFaultyStore().failing("Renew", always), dedup.Config{TakeOver: true})
		start := time.Now()
		_, err := runner.Do(t.Context(), order("k"), func(ctx context.Context) ([]byte, error) {
			<-ctx.Done()
			return nil, context.Cause(ctx)
		})
		assert.ErrorIs(t, err, dedup.ErrLeaseLost)
		assert.Equal(t, 15*time.Second, time.Since(start))
	})
}

func TestLateResultReplacesAnUnknownOutcome(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(newFaultyStore().failing("Renew", always), dedup.Config{})
		wait := startSlow(t, runner, 30*time.Second, func(ctx context.Context) ([]byte, error) { return []byte("paid"), ctx.Err() })
		time.Sleep(20 * time.Second)
		_, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
		assert.ErrorIs(t, err, dedup.ErrOutcomeUnknown)
		wait()
		assertReplays(t, runner, "k", "paid")
	})
}

func TestBriefOutageDoesNotLoseTheResult(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		store := newFaultyStore().failing("Complete", func() bool { return time.Since(start) < 2*time.Second })
		runner := dedup.NewRunner(store, dedup.Config{})
		_, _ = runner.Do(t.Context(), order("k"), returns("paid"))
		assertReplays(t, runner, "k", "paid")
	})
}

func TestResultThatCannotBeStoredIsReturnedAndNeverRunAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		runner := dedup.NewRunner(newFaultyStore().failing("Complete", always), dedup.Config{})
		got, err := runner.Do(t.Context(), order("k"), returns("paid"))
		assert.NoError(t, err)
		assert.Equal(t, dedup.Result{Value: []byte("paid"), Outcome: dedup.Unrecorded}, got)
		time.Sleep(15 * time.Second)
		_, err = runner.Do(t.Context(), order("k"), mustNotRun(t))
		assert.ErrorIs(t, err, dedup.ErrOutcomeUnknown)
	})
}

func TestClaimWhoseReplyIsLostDoesNotStrandTheKey(t *testing.T) {
	store := newFaultyStore()
	store.after = func(*dedup.Record) error { return errDown }
	_, err := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), order("k"), mustNotRun(t))
	assert.ErrorIs(t, err, dedup.ErrStoreFailure)
	assert.ErrorIs(t, err, errDown)

	_, err = dedup.NewRunner(store.Store, dedup.Config{}).Do(t.Context(), order("k"), returns("paid"))
	assert.NoError(t, err)
}

func TestFrozenStoreIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		store := newFaultyStore()
		store.before = func(ctx context.Context, _ string) error {
			<-ctx.Done()
			return ctx.Err()
		}
		start := time.Now()
		_, err := dedup.NewRunner(store, dedup.Config{StoreTimeout: time.Second}).Do(t.Context(), order("k"), mustNotRun(t))
		assert.ErrorIs(t, err, dedup.ErrStoreFailure)
		assert.Equal(t, 2*time.Second, time.Since(start), "one timeout to claim and one to withdraw")
	})
}

func TestStoreThatReportsNoStateRunsNothing(t *testing.T) {
	store := newFaultyStore()
	store.after = func(r *dedup.Record) error { *r = dedup.Record{}; return nil }
	_, err := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), order("k"), mustNotRun(t))
	assert.ErrorContains(t, err, "undefined state 0")
}

func TestTransactionalWork(t *testing.T) {
	type txKey struct{}
	setUp := func() (*faultyStore, *dedup.Runner) {
		store := newFaultyStore()
		store.after = func(r *dedup.Record) error {
			r.WithTx = func(ctx context.Context) context.Context { return context.WithValue(ctx, txKey{}, "tx") }
			return nil
		}
		return store, dedup.NewRunner(store, dedup.Config{})
	}
	t.Run("is rolled back by an error or a panic", func(t *testing.T) {
		_, runner := setUp()
		got, err := runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) { return nil, errDeclined })
		assert.Same(t, errDeclined, err)
		assert.Equal(t, dedup.Released, got.Outcome)
		assert.Panics(t, func() {
			_, _ = runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) { panic("boom") })
		})
		_, _ = runner.Do(t.Context(), order("k"), func(ctx context.Context) ([]byte, error) {
			assert.True(t, dedup.Transactional(ctx))
			return []byte(ctx.Value(txKey{}).(string)), nil
		})
		assertReplays(t, runner, "k", "tx")
	})
	t.Run("has no result without a commit", func(t *testing.T) {
		store, runner := setUp()
		store.failing("Complete", always)
		got, err := runner.Do(t.Context(), order("k"), returns("paid"))
		assert.ErrorIs(t, err, dedup.ErrStoreFailure)
		assert.Equal(t, dedup.Result{Outcome: dedup.StoreFailure}, got)
	})
}

func TestTheWorksIDIsTheSameOnlyForRepeats(t *testing.T) {
	runner := dedup.NewRunner(nil, dedup.Config{})
	idOf := func(scope, key string) (id string) {
		_, _ = runner.Do(t.Context(), dedup.Request{Scope: scope, Key: key}, func(ctx context.Context) ([]byte, error) {
			id = dedup.ID(ctx)
			return releases(ctx)
		})
		return id
	}
	first := idOf("shop", "k")
	assert.Len(t, first, 64)
	assert.Equal(t, first, idOf("shop", "k"))
	assert.NotContains(t, []string{idOf("other", "k"), idOf("shop", "l")}, first)
	assert.Empty(t, dedup.ID(t.Context()))
}
