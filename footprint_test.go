package brace_test

import (
	"context"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// watchful looks at its context, as real clients do.
func watchful(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		return nil
	}
}

func TestAllocationsOfASuccessfulCall(t *testing.T) {
	if raceDetector {
		t.Skip("the race detector allocates")
	}
	three := brace.Chain(
		brace.NewRetry(brace.RetryConfig{}),
		brace.NewBreaker(brace.BreakerConfig{}),
		brace.NewBulkhead(brace.BulkheadConfig{MaxConcurrent: 1}),
	)
	for name, tc := range map[string]struct {
		policy brace.Policy
		most   float64
	}{
		"retry, breaker and bulkhead": {three, 0},
		"the same, observed":          {brace.Observe("payments", three, func(context.Context, brace.Event) {}), 0},
		"New":                         {newDependency(t, brace.Config{}), 7},
	} {
		for _, ctx := range []context.Context{t.Context(), within(t, time.Hour)} {
			allocs := testing.AllocsPerRun(1000, func() { _ = tc.policy.Do(ctx, watchful) })
			assert.LessOrEqual(t, allocs, tc.most, name)
		}
	}
}

func TestADefaultDependencyTakesUnder4KB(t *testing.T) {
	live := func() int64 {
		var m runtime.MemStats
		runtime.GC()
		runtime.ReadMemStats(&m)
		return int64(m.HeapAlloc)
	}
	kept := make([]*brace.Dependency, 2000)
	before := live()
	for i := range kept {
		kept[i] = newDependency(t, brace.Config{})
		require.NoError(t, kept[i].Do(t.Context(), succeed))
	}
	each := (live() - before) / int64(len(kept))
	runtime.KeepAlive(kept)
	t.Logf("%d bytes", each)
	assert.Less(t, each, int64(4000))
	assert.Greater(t, each, int64(500), "the measurement missed them")
}

func TestTheRootModuleDependsOnlyOnBackoff(t *testing.T) {
	out, err := exec.CommandContext(t.Context(), "go", "list", "-deps", "-f",
		"{{with .Module}}{{if not .Main}}{{.Path}}{{end}}{{end}}", ".", "./bracedebug", "./bracehttp", "./bracesql", "./bracetest", "./dedup").Output()
	require.NoError(t, err)
	assert.Equal(t, []string{"github.com/cenkalti/backoff/v4"}, strings.Fields(string(out)))
}
