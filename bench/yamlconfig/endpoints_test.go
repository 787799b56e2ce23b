package yamlconfig_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEndpointsLoadFromYAML(t *testing.T) {
	cfg, err := load(`
name: catalog
endpoints:
  - https://a.example.com
  - b.example.com:8443
  - dns+https://pods.example.com:8443
standby: [https://far.example.com]
`)
	require.NoError(t, err)
	assert.Equal(t, []string{"https://a.example.com", "b.example.com:8443", "dns+https://pods.example.com:8443"}, cfg.Endpoints)
	assert.Equal(t, []string{"https://far.example.com"}, cfg.Standby)

	_, err = load("name: catalog\nendpoints: [a:1, A:1]")
	assert.ErrorContains(t, err, `Config.Endpoints[1] is "A:1"`)
}
