package braceredis_test

import (
	"net/http"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/internal/crashtest"
)

func TestNoChargeRunsTwiceWhileServersAreKilled(t *testing.T) {
	crashtest.Run(t, 5000, redistest.Start(t).Addr).RequireAtMostOnce(t)
}

// chargeService is what each of the killed servers runs.
func chargeService(redisAddr string) (crashtest.Service, error) {
	return crashtest.Service{Middleware: bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Store: storeOn(redis.NewClient(&redis.Options{Addr: redisAddr, ContextTimeoutEnabled: true})),
		Scope: func(*http.Request) string { return "shop" },
		Dedup: dedup.Config{Lease: 500 * time.Millisecond},
	})}, nil
}
