package brace_test

import (
	"context"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// keysOf fails a call, and returns the key that each attempt saw.
func keysOf(ctx context.Context, p brace.Policy) (keys []string) {
	_ = p.Do(ctx, func(ctx context.Context) error {
		key, _ := brace.IdempotencyKey(ctx)
		keys = append(keys, key)
		return errBoom
	})
	return keys
}

func TestEachCallHasOneKeyForAllItsAttempts(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{SendKeys: true})
		first, second := keysOf(t.Context(), d), keysOf(t.Context(), d)
		assert.Regexp(t, `^[0-9a-f]{8}-[0-9a-f]{4}-4[0-9a-f]{3}-[89ab][0-9a-f]{3}-[0-9a-f]{12}$`, first[0])
		assert.Equal(t, []string{first[0], first[0], first[0]}, first)
		assert.NotEqual(t, first[0], second[0])
	})
}

func TestTheCallersKeyWinsAndNoneIsMadeUnasked(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		offered := brace.WithIdempotencyKey(t.Context(), "order-7")
		for _, cfg := range []brace.Config{{}, {SendKeys: true}, {RequireKey: true}} {
			assert.Equal(t, []string{"order-7", "order-7", "order-7"}, keysOf(offered, newDependency(t, cfg)))
		}
		assert.Equal(t, []string{"", "", ""}, keysOf(t.Context(), newDependency(t, brace.Config{})))
	})
}

func TestARequiredKeyMustComeFromTheCaller(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := brace.Chain(brace.NewRetry(brace.RetryConfig{Persistent: true}), brace.NewIdempotency(brace.IdempotencyConfig{RequireKey: true}))
		took, err := timed(func() error { return p.Do(brace.WithIdempotencyKey(t.Context(), ""), explode) })
		assert.Zero(t, took, "waiting cannot supply it")
		assert.ErrorIs(t, err, brace.ErrKeyRequired)
		assert.True(t, brace.NotSent(err))
	})
}

func TestNestedCallsDoNotInheritTheKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		offered := brace.WithIdempotencyKey(t.Context(), "order-7")
		assert.Equal(t, []string{"order-7"}, keysOf(brace.WithoutInheritedKey(offered), brace.Chain()))

		require.NoError(t, brace.NewIdempotency(brace.IdempotencyConfig{}).Do(offered, func(ctx context.Context) error {
			assert.Empty(t, keysOf(ctx, newDependency(t, brace.Config{}))[0])
			assert.Empty(t, keysOf(brace.WithoutInheritedKey(ctx), brace.Chain())[0])
			assert.NotContains(t, []string{"", "order-7"}, keysOf(ctx, newDependency(t, brace.Config{SendKeys: true}))[0])
			assert.ErrorIs(t, newDependency(t, brace.Config{RequireKey: true}).Do(ctx, explode), brace.ErrKeyRequired)
			assert.Equal(t, "own", keysOf(brace.WithIdempotencyKey(ctx, "own"), newDependency(t, brace.Config{}))[0])
			return nil
		}))
	})
}

func TestStackedPoliciesOfOneCallShareItsKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		job := brace.Chain(brace.NewIdempotency(brace.IdempotencyConfig{}), brace.NewRetry(brace.RetryConfig{MaxAttempts: 2, Persistent: true}))
		group := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts"}})
		for _, inner := range []brace.Policy{
			newDependency(t, brace.Config{}),
			newDependency(t, brace.Config{SendKeys: true}),
			group.For("a"),
			brace.Chain(group.For("b"), brace.NewIdempotency(brace.IdempotencyConfig{})),
			brace.Chain(passThrough, newDependency(t, brace.Config{RequireKey: true})),
		} {
			keys := keysOf(brace.WithIdempotencyKey(t.Context(), "order-7"), brace.Chain(job, inner))
			assert.Equal(t, []string{"order-7", "order-7", "order-7", "order-7", "order-7", "order-7"}, keys)
		}
	})
}

// Users store these keys. The expected values must never change.
func TestDerivedKeysGoldenV1(t *testing.T) {
	assert.Equal(t, "6f5ad349-31f7-8307-8f02-f158c9e2cb85", brace.DeriveKey("order-42", "charge"))
	assert.Equal(t, "5e4232c0-7f10-8e5f-8118-119791ff019c", brace.DeriveKey("order-42", "capture"))
	assert.Equal(t, "021252d8-ad69-85dc-9219-6ffc2aaee34d", brace.DeriveKey("заказ 1", ""))
	assert.NotEqual(t, brace.DeriveKey("a", "b:c"), brace.DeriveKey("a:b", "c"))
	assert.NotEqual(t, brace.DeriveKey("a", "bc"), brace.DeriveKey("ab", "c"))
	assert.Empty(t, brace.DeriveKey("", "charge"))
}
