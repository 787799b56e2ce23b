package dedup_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/dedup"
)

// oneRecordStore shows what a runner writes, and feeds it bytes to read.
type oneRecordStore struct {
	dedup.Store
	claim  dedup.Claim
	result []byte
}

func (s *oneRecordStore) Claim(_ context.Context, c dedup.Claim) (dedup.Record, error) {
	s.claim = c
	if s.result == nil {
		return dedup.Record{State: dedup.StateAcquired}, nil
	}
	return dedup.Record{State: dedup.StateDone, Result: s.result}, nil
}

func (s *oneRecordStore) Complete(_ context.Context, _ dedup.Claim, result []byte) error {
	s.result = result
	return nil
}

// These values are in users' stores. Add versions; never edit one.
func TestGoldenIDAndFingerprint(t *testing.T) {
	store := &oneRecordStore{}
	_, err := dedup.NewRunner(store, dedup.Config{}).Do(t.Context(), order("k"), returns(""))
	require.NoError(t, err)
	assert.Equal(t, "def1e8b4a1aef2b6c08b3cd9573df42373bd6a9022ab7fd6c51479baebd13783", store.claim.ID)
	assert.Equal(t, "v1:6342c1bb43f96dc68a4ec6f77658eef1d91564267789ca97350ed5e6aa9ddf7c", store.claim.Fingerprint)
}

var goldenResults = []struct {
	stored               string
	value, replayedValue string
	err, replayedErr     error
}{
	{"\x01\x00\x00\x00", "", "", nil, nil},
	{"\x01\x00\x00\x00paid", "paid", "paid", nil, nil},
	{"\x01\x01\x00\x0dcard declined402", "402", "402", errDeclined, dedup.ErrFailed},
	{"\x01\x02\x00\x00", "too large", "", nil, dedup.ErrResultTooLarge},
	{"\x01\x03\x00\x0dcard declined", "too large", "", errDeclined, dedup.ErrFailed},
}

func TestGoldenResults(t *testing.T) {
	for _, golden := range goldenResults {
		store := &oneRecordStore{}
		runner := dedup.NewRunner(store, dedup.Config{MaxResultBytes: 4})
		_, _ = runner.Do(t.Context(), order("k"), func(context.Context) ([]byte, error) { return []byte(golden.value), golden.err })
		assert.Equal(t, golden.stored, string(store.result))

		store.result = []byte(golden.stored)
		got, err := runner.Do(t.Context(), order("k"), mustNotRun(t))
		assert.ErrorIs(t, err, golden.replayedErr)
		assert.Equal(t, golden.replayedValue, string(got.Value))
	}
}

func TestUnreadableResultIsAStoreFailure(t *testing.T) {
	for stored, want := range map[string]string{
		"\x02\x00\x00\x00":  "version 2",
		"\x01\x00":          "corrupt",
		"\x01\x04\x00\x00":  "corrupt",
		"\x01\x01\x00\x02x": "corrupt",
	} {
		_, err := dedup.NewRunner(&oneRecordStore{result: []byte(stored)}, dedup.Config{}).Do(t.Context(), order("k"), mustNotRun(t))
		assert.ErrorIs(t, err, dedup.ErrStoreFailure)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzStoredResult(f *testing.F) {
	for _, golden := range goldenResults {
		f.Add(golden.stored)
	}
	f.Fuzz(func(t *testing.T, stored string) {
		got, err := dedup.NewRunner(&oneRecordStore{result: []byte(stored)}, dedup.Config{}).Do(t.Context(), order("k"), mustNotRun(t))
		if got.Outcome != dedup.Replayed {
			assert.ErrorIs(t, err, dedup.ErrStoreFailure)
		}
		assert.True(t, strings.HasSuffix(stored, string(got.Value)))
	})
}
