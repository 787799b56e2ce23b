package bracehttp

import (
	"net/http"

	"github.com/brace-go/brace"
)

// RetryGuard keeps retries from multiplying across services. If a call made with
// the request's context has given up retrying, or was told not to retry, an
// error answer gets X-Should-Retry: false, unless the handler set that header.
// A [Transport] obeys it, and its own RetryGuard passes it on.
func RetryGuard(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx, gaveUp := brace.WatchRetries(r.Context())
		serveCopy(next, &watchedWriter{ResponseWriter: w, onStatus: func(status int) {
			if status >= http.StatusBadRequest && gaveUp() && w.Header().Get(headerShouldRetry) == "" {
				w.Header().Set(headerShouldRetry, "false")
			}
		}}, r.WithContext(ctx))
	})
}
