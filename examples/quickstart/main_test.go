package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestTheTimelineTellsTheWholeStory(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(t.Context(), &out))
	assert.Regexp(t, `(?s)retrying.*timed out.*breaker opens.*not sent.*queued for later.*one probe.*breaker closes.*26 of 26 orders charged`, out.String())
}
