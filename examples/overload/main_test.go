package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestCheckoutsStayQuickWhileTheExportIsShed(t *testing.T) {
	t.Parallel()
	const last = 5
	r, err := trade(newShop, last+1)
	require.NoError(t, err)

	assert.Len(t, r.checkouts[last].succeeded, checkoutRate)
	assert.Less(t, r.checkouts[last].median(), timeout/4, "a plain client's have timed out by now")
	assert.Positive(t, r.exports[last-1].failed)
	assert.NotEmpty(t, r.exports[last].succeeded)
}

func TestRunPrintsBothStories(t *testing.T) {
	t.Parallel()
	var out strings.Builder
	require.NoError(t, run(&out, 1))
	assert.Regexp(t, `(?s)plain client:.*\n +0 +50 .*With brace:.*\n +0 +50 `, out.String())
}
