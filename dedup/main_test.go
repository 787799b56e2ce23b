package dedup_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/brace-go/brace/dedup"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

type work = func(context.Context) ([]byte, error)

var (
	errDeclined = errors.New("card declined")
	errDown     = errors.New("store is down")
)

func order(key string) dedup.Request {
	return dedup.Request{Scope: "shop", Key: key, Payload: []byte("pay 10")}
}

func returns(value string) work {
	return func(context.Context) ([]byte, error) { return []byte(value), nil }
}

func mustNotRun(t *testing.T) work {
	return func(context.Context) ([]byte, error) {
		t.Error("the work ran")
		return nil, nil
	}
}

func assertReplays(t *testing.T, runner *dedup.Runner, key, want string) {
	t.Helper()
	got, err := runner.Do(t.Context(), order(key), mustNotRun(t))
	assert.NoError(t, err)
	assert.Equal(t, dedup.Result{Value: []byte(want), Outcome: dedup.Replayed}, got)
}

// faultyStore is a memory store with hooks around it.
type faultyStore struct {
	dedup.Store
	before func(ctx context.Context, method string) error // an error stops the call
	after  func(*dedup.Record) error                      // edits the reply to a claim
}

func newFaultyStore() *faultyStore {
	return &faultyStore{
		Store:  dedup.NewMemoryStore(dedup.MemoryConfig{}),
		before: func(context.Context, string) error { return nil },
		after:  func(*dedup.Record) error { return nil },
	}
}

func (s *faultyStore) failing(method string, while func() bool) *faultyStore {
	s.before = func(_ context.Context, called string) error {
		if called == method && while() {
			return errDown
		}
		return nil
	}
	return s
}

func always() bool { return true }

func (s *faultyStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	if err := s.before(ctx, "Claim"); err != nil {
		return dedup.Record{}, err
	}
	record, err := s.Store.Claim(ctx, c)
	err = errors.Join(err, s.after(&record))
	return record, err
}

func (s *faultyStore) Renew(ctx context.Context, c dedup.Claim) error {
	if err := s.before(ctx, "Renew"); err != nil {
		return err
	}
	return s.Store.Renew(ctx, c)
}

func (s *faultyStore) Complete(ctx context.Context, c dedup.Claim, result []byte) error {
	if err := s.before(ctx, "Complete"); err != nil {
		return err
	}
	return s.Store.Complete(ctx, c, result)
}

func (s *faultyStore) Release(ctx context.Context, c dedup.Claim) error {
	if err := s.before(ctx, "Release"); err != nil {
		return err
	}
	return s.Store.Release(ctx, c)
}
