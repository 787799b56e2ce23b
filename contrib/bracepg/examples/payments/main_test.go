package main

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/internal/pgtest"
)

func TestEveryOrderIsChargedOnce(t *testing.T) {
	var out strings.Builder
	err := run(&out, "")
	if pgtest.Skippable(err) {
		t.Skip(err)
	}
	require.NoError(t, err)
	for _, line := range []string{
		`all is well +1 +1  201 {"charge":1}\n`,
		`3 times at once +1 +1  (201 {"charge":2}( replayed)?(, |\n)){3}`,
		`after its INSERT +2 +1  201 {"charge":4}\n`,
		`after the commit +1 +1  201 {"charge":5} replayed\n`,
	} {
		assert.Regexp(t, line, out.String())
	}
}
