package main

import (
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestProbesAreACoolDownApart(t *testing.T) {
	var out strings.Builder
	require.NoError(t, run(&out, ""))
	probes := regexp.MustCompile(`([\d.]+)s  probe`).FindAllStringSubmatch(out.String(), -1)
	require.Len(t, probes, failedProbes+1, out.String())
	previous := -coolDown.Seconds()
	for _, probe := range probes {
		at, err := strconv.ParseFloat(probe[1], 64)
		require.NoError(t, err)
		assert.Greater(t, at-previous, coolDown.Seconds()-0.15, out.String()) // times are printed to 0.1 s
		previous = at
	}
}
