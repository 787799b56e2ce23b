package bracehttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

// A keyed handler whose first step is an outbound call.
func ExampleIdempotency_outboundCall() {
	payments := brace.NewBreaker(brace.BreakerConfig{})
	charge := func(context.Context) error { return nil }

	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{Scope: func(*http.Request) string { return "shop" }})
	checkout := once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := brace.WithIdempotencyKey(r.Context(), brace.DeriveKey(dedup.ID(r.Context()), "charge"))
		if err := payments.Do(ctx, charge); err != nil {
			if brace.NotSent(err) {
				dedup.Release(ctx) // nothing happened, so a repeat may run
			}
			bracehttp.WriteError(w, err)
			return
		}
		w.WriteHeader(http.StatusCreated)
	}))

	for _, change := range []func(){payments.ForceOpen, payments.Reset} {
		change()
		req, answer := httptest.NewRequest(http.MethodPost, "/checkout", nil), httptest.NewRecorder()
		req.Header.Set("Idempotency-Key", "order-42")
		checkout.ServeHTTP(answer, req)
		fmt.Println(answer.Code)
	}
	// Output:
	// 503
	// 201
}
