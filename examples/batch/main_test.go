package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestEveryJobIsDoneOnceThroughAQuotaAndARestart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	t.Log(out.String())
	assert.Regexp(t, `(?s)200 ended.*restarts.*400 ended.*400 of 400 jobs done, 0 twice.*got 429`, out.String())
}
