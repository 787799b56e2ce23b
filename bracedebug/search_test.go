package bracedebug_test

import (
	"net/url"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestASearchFindsAndCountsNamesMembersAndEndpoints(t *testing.T) {
	withService(t, func(s service) {
		s.dependency("catalog", brace.Config{Endpoints: append(hosts(300), "https://EU.example:8443/v1")})
		s.dependency("queue-eu", brace.Config{})
		s.call(s.dependency("payments", fragile), 1, fail)
		hooks := s.group("hooks", fragile)
		s.call(hooks.For("shop.eu"), 1, succeed)
		s.call(hooks.For("shop.us"), 1, fail)

		assert.Regexp(s, `3 matches for eu Clear failing hooks shop.eu closed idle catalog #301 EU.example:8443 no recent success .* idle queue-eu Dependency`,
			s.text("key=eu"))
		for text, want := range map[string]int{"host-": 300, "host-299": 1, "https://eu.example:8443/v1/items?id=1": 1, "shop": 2, "nothing": 0} {
			got := s.report("key=" + url.QueryEscape(text))
			assert.Equal(s, want, got.Matches, text)
			require.Len(s, got.Dependencies, 4, "a search hides no dependency")
		}
		assert.Regexp(s, `300 matches .* and 280 more Dependency`, s.text("key=host-"))
		assert.NotContains(s, s.text(""), "match")
	})
}
