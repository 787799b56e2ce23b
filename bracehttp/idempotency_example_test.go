package bracehttp_test

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"

	"github.com/brace-go/brace/bracehttp"
)

func ExampleIdempotency() {
	charges := 0
	charge := http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		charges++
		w.WriteHeader(http.StatusCreated)
	})
	accountOf := func(*http.Request) string { return "acme" } // from your authentication

	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Scope:      accountOf,
		RequireKey: true,
	})
	mux := http.NewServeMux()
	mux.Handle("POST /charges", once(charge))

	for _, body := range []string{"amount=10", "amount=10", "amount=99"} {
		r := httptest.NewRequest(http.MethodPost, "/charges", strings.NewReader(body))
		r.Header.Set("Idempotency-Key", "order-1")
		w := httptest.NewRecorder()
		mux.ServeHTTP(w, r)
		fmt.Printf("%s: %d, replayed %q, charges %d\n", body, w.Code, w.Header().Get("Idempotent-Replayed"), charges)
	}
	// Output:
	// amount=10: 201, replayed "", charges 1
	// amount=10: 201, replayed "true", charges 1
	// amount=99: 422, replayed "", charges 1
}
