package storetest_test

import (
	"context"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/dedup/storetest"
)

// flawedStore spoils every claim on its way to a sound store.
type flawedStore struct {
	dedup.Store
	spoil func(*dedup.Claim)
}

func (s flawedStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	s.spoil(&c)
	return s.Store.Claim(ctx, c)
}

// A failing check fails its *testing.T, so each runs in a process of its own.
func TestSuiteCatchesFlawedStores(t *testing.T) {
	flaws := map[string]func(*dedup.Claim){
		"OtherFingerprintIsAMismatch": func(c *dedup.Claim) { c.Fingerprint = "" },
		"OneOfManyClaimsWins":         func(c *dedup.Claim) { c.Owner = "" },
		"LapsedLeaseIsAbandoned":      func(c *dedup.Claim) { c.TakeOver = true },
		"TakeOverShutsOutTheOldOwner": func(c *dedup.Claim) { c.TakeOver = false },
		"AbandonedRecordExpires":      func(c *dedup.Claim) { c.TTL = time.Hour },
		"LateClaimTakesNothing":       ignoreDeadline,
	}
	if spoil, ok := flaws[os.Getenv("STORETEST_FLAW")]; ok {
		storetest.Run(t, storetest.Config{Store: flawedStore{dedup.NewMemoryStore(dedup.MemoryConfig{}), spoil}, Strict: true})
		return
	}
	for check := range flaws {
		name := t.Name() + "/" + check
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run", name)
		cmd.Env = append(os.Environ(), "STORETEST_FLAW="+check)
		output, err := cmd.CombinedOutput()
		assert.Error(t, err)
		assert.Contains(t, string(output), "--- FAIL: "+name)
	}
}

func ignoreDeadline(c *dedup.Claim) { c.Deadline = time.Time{} }

func TestStoreThatKnowsNoDeadlinePassesUnlessStrict(t *testing.T) {
	storetest.Run(t, storetest.Config{Store: flawedStore{dedup.NewMemoryStore(dedup.MemoryConfig{}), ignoreDeadline}})
}

func TestStoreIsRequired(t *testing.T) {
	assert.ErrorContains(t, storetest.Config{}.Validate(), "Config.Store is nil")
}
