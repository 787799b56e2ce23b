package bracedebug_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestReloadsAreListed(t *testing.T) {
	withService(t, func(s service) {
		file := brace.RegistryConfig{Dependencies: map[string]brace.Config{}}
		for _, name := range []string{"a", "b", "c", "d", "e", "f", "g"} {
			s.dependency(name, brace.Config{})
			file.Dependencies[name] = brace.Config{Timeout: 1250 * time.Millisecond}
		}
		hooks := s.group("hooks", brace.Config{})
		assert.NotContains(s, s.text(""), "Reload")

		require.NoError(s, s.registry.Apply(file))
		time.Sleep(time.Minute)
		assert.Contains(s, s.text(""), "Reload applied at 00:00:00 UTC, 60 s ago, for a, b, c, d, e and 2 more.")

		file.Dependencies["b"] = brace.Config{Timeout: -time.Second}
		require.Error(s, s.registry.Apply(file))
		assert.Contains(s, s.text(""), `Reload refused at 00:01:00 UTC, 1 s ago, for a, b, c, d, e and 3 more. It changed nothing. dependency "b": Config.Timeout is -1s`)
		assert.Contains(s, s.text(""), "Earlier reloads Reload applied at 00:00:00 UTC")

		require.NoError(s, hooks.Update(brace.GroupConfig{}))
		require.NoError(s, hooks.Update(brace.GroupConfig{}))
		got := s.report("").Reloads
		require.Len(s, got, 4)
		assert.Equal(s, reload{Applied: true, Of: []string{"hooks"}}, got[0])
	})
}

func TestARefusedReloadQuotesNoSecretAndIsCutShort(t *testing.T) {
	withService(t, func(s service) {
		payments := s.dependency("payments", brace.Config{})
		file := brace.RegistryConfig{Dependencies: map[string]brace.Config{}}
		for i := range 100 {
			file.Dependencies[fmt.Sprint("<img>", i)] = brace.Config{}
			require.Error(s, s.registry.Apply(file))
		}
		require.Error(s, payments.Update(brace.Config{Endpoints: []string{`https://host/v3/SECRET"SECRET?`}}))
		s.registry.Reject(errors.New("cannot unmarshal `SECRET`"))

		got := s.report("").Reloads
		require.Len(s, got, 8)
		assert.Equal(s, []string{"the settings could not be read; the service has the error"}, got[0].Why)
		assert.Contains(s, got[1].Why[0], "Config.Endpoints[0] is wrong; want ")
		assert.Len(s, got[2].Why, 6)
		assert.NotRegexp(s, "SECRET|<img", s.get("/")+s.get("/?format=json"))
	})
}
