package main

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestThreeRequestsReachAFailingLastHop(t *testing.T) {
	got, err := callThroughHops(unavailable, 10*time.Second)
	require.NoError(t, err)

	for i, want := range []int{1, 1, 1, 1, 3} {
		assert.Equal(t, want, got.hops[i].requests, "hop %d", i+1)
	}
	assert.ErrorContains(t, got.result, "503")
}

func TestEveryHopStopsByTheFirstCallersDeadline(t *testing.T) {
	const wait, scheduling = time.Second, time.Second // a hop's own timeout is 5 s
	got, err := callThroughHops(hang, wait)
	require.NoError(t, err)

	left := wait
	for i, hop := range got.hops {
		require.Positive(t, hop.requests, "hop %d", i+1)
		assert.Less(t, hop.given, left, "hop %d", i+1)
		assert.WithinDuration(t, got.start.Add(wait), hop.stopped, scheduling, "hop %d", i+1)
		left = hop.given
	}
	assert.Error(t, got.result)
}

func TestRunPrintsBothStories(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out))
	assert.Regexp(t, `(?s)answers 503.*\n +5 +3 .*hangs.*\n +5 +\d`, out.String())
}
