// Package interop tests brace against clients that others wrote.
package interop

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"github.com/stripe/stripe-go/v82"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/bracetest"
)

// payments is a loopback server with the middleware, which loses its first reply.
type payments struct {
	*httptest.Server
	faults  *bracetest.Injector
	created atomic.Int32
}

func startPayments(t *testing.T) *payments {
	p := &payments{faults: bracetest.NewInjector(bracetest.Config{LostReplyRate: 1})}
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Scope:      func(r *http.Request) string { return r.Header.Get("Authorization") },
		RequireKey: true,
	})
	mux := http.NewServeMux()
	mux.Handle("POST /v1/payment_intents", once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		p.faults.Set(bracetest.Config{})
		fmt.Fprintf(w, `{"id": "pi_%d", "object": "payment_intent", "amount": %s}`, p.created.Add(1), r.FormValue("amount"))
	})))
	p.Server = httptest.NewServer(p.faults.Handler(mux))
	t.Cleanup(p.Close)
	return p
}

// client always sets the URL: without one, the SDK calls the real API.
func (p *payments) client(cfg *stripe.BackendConfig) *stripe.Client {
	cfg.URL = stripe.String(p.URL)
	cfg.EnableTelemetry = stripe.Bool(false)
	cfg.LeveledLogger = &stripe.LeveledLogger{Level: stripe.LevelNull}
	return stripe.NewClient("placeholder", stripe.WithBackends(stripe.NewBackendsWithConfig(cfg)))
}

func intent(amount int64) *stripe.PaymentIntentCreateParams {
	return &stripe.PaymentIntentCreateParams{Amount: stripe.Int64(amount), Currency: stripe.String("eur")}
}

func (p *payments) wantOneRetryAndAReplay(t *testing.T, client *stripe.Client) {
	t.Helper()
	got, err := client.V1PaymentIntents.Create(t.Context(), intent(1000))
	require.NoError(t, err)
	assert.Equal(t, "pi_1", got.ID)
	assert.EqualValues(t, 1000, got.Amount)
	assert.Equal(t, "true", got.LastResponse.Header.Get("Idempotent-Replayed"))

	assert.EqualValues(t, 1, p.created.Load())
	assert.Len(t, p.faults.Attempts(), 2)
	assert.Len(t, p.faults.Keys(), 1)
}

func TestStripeRetriesADroppedReplyAndGetsTheReplay(t *testing.T) {
	p := startPayments(t)
	// The connection is new, so the retry is the SDK's and not net/http's.
	client := p.client(&stripe.BackendConfig{HTTPClient: p.Client()})
	p.wantOneRetryAndAReplay(t, client)

	next, err := client.V1PaymentIntents.Create(t.Context(), intent(1000))
	require.NoError(t, err)
	assert.Equal(t, "pi_2", next.ID, "another call is another payment")
}

func TestTransportRetriesForStripeUnderItsKey(t *testing.T) {
	p := startPayments(t)
	dependency, err := brace.New(brace.Config{Name: "stripe"})
	require.NoError(t, err)

	cfg := &stripe.BackendConfig{
		HTTPClient:        bracehttp.NewClient(dependency),
		MaxNetworkRetries: stripe.Int64(0),
	}
	p.wantOneRetryAndAReplay(t, p.client(cfg))
	assert.EqualValues(t, 1, dependency.Stats().Retries)
}
