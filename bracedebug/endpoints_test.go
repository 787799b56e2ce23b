package bracedebug_test

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// failAt fails at the endpoints whose address has part in it.
func failAt(part string) func(context.Context) error {
	return func(ctx context.Context) error {
		time.Sleep(10 * time.Millisecond)
		if strings.Contains(brace.Endpoint(ctx), part) {
			return errDown
		}
		return nil
	}
}

func TestOnlyTheHostOfAnEndpointIsShown(t *testing.T) {
	for address, want := range map[string]string{
		"db-1:5432":                              "#2 db-1:5432",
		"[::1]:6379":                             "#2 [::1]:6379",
		"https://SECRET@api.example":             "#2 api.example",
		"https://me:SECRET@api.example:8443/v1":  "#2 api.example:8443",
		"https://api.example/v3/SECRET":          "#2 api.example",
		"redis://cache:6379/0?token=SECRET":      "#2 cache:6379",
		"me:SECRET@tcp(db:3306)/shop?key=SECRET": "#2 db:3306",
		"redis://cache?other=x@SECRET":           "#2",
		"postgres://db:5432/x?password=p@SECRET": "#2 db:5432",
		"amqp://SECRET/x@queue":                  "#2",
		"host=db sslkey=SECRET":                  "#2",
		"Server=db;AccessKey=SECRET":             "#2",
	} {
		withService(t, func(s service) {
			d := s.dependency("replicas", brace.Config{Endpoints: []string{"well:80", address}})
			s.call(d, 300, failAt(address))

			got := s.worst()
			assert.Contains(s, got.Why, "Endpoints ejected: 1 of 2.", address)
			assert.Equal(s, want, got.Endpoints[0].Address)
			assert.Contains(s, got.Changes, change{Of: want, What: "ejected", Times: 1})
			assert.NotContains(s, s.get("/")+s.get("/?format=json"), "SECRET")
		})
	}
}

func TestAStandbyThatHasTakenOverShows(t *testing.T) {
	withService(t, func(s service) {
		d := s.dependency("replicas", brace.Config{Endpoints: []string{"main-1", "main-2"}, Standby: []string{"spare"}})
		s.call(d, 1000, failAt("main"))
		assert.Equal(s, "failing", s.worst().Health)
		assert.Contains(s, s.worst().Why, "Every endpoint is ejected. The standby has taken over, but only for reads.")

		s.call(d, 12_000, failAt("none"))
		assert.Equal(s, "ok", s.worst().Health)
		assert.Equal(s, "back in service", s.worst().Changes[0].What)
	})
}

func TestManyEndpointsAreCutShort(t *testing.T) {
	withService(t, func(s service) {
		var cfg brace.Config
		for i := range 1000 {
			cfg.Endpoints = append(cfg.Endpoints, fmt.Sprint("host-", i))
		}
		s.dependency("replicas", cfg)
		require.Len(s, s.worst().Endpoints, 20)
		assert.Contains(s, s.get("/"), "and 980 more")
	})
}
