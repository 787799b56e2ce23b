package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const inventoryCapacity = 4

type order struct{ id, customer string }

type confirmation struct {
	recommended []string
	fromCache   bool
}

type addresses struct{ payments, inventory, recommendations string }

// shop is the part to copy: a service that calls three others.
type shop struct {
	at                  addresses
	payments, inventory *http.Client
	recommendations     *brace.Dependency
	lastRecommended     *brace.LastGood[string, []string]
}

func newShop(at addresses) (*shop, error) {
	// The defaults would hold back from a dependency that loses this many
	// replies. These settings keep going.
	payments, errPayments := brace.New(brace.Config{
		Name:       "payments",
		Timeout:    2 * time.Second,
		RequireKey: true,
		Retry: brace.RetryConfig{
			MaxAttempts: 5,
			BaseDelay:   2 * time.Millisecond,
			Budget:      brace.NewBudget(brace.BudgetConfig{Ratio: 1, Reserve: 100}),
		},
		Breaker: brace.BreakerConfig{FailureRate: 0.8, MinCalls: 50},
	})
	inventory, errInventory := brace.New(brace.Config{
		Name:       "inventory",
		Timeout:    2 * time.Second,
		RequireKey: true,
		Bulkhead:   brace.BulkheadConfig{MaxConcurrent: inventoryCapacity, MaxQueue: 100, MaxWait: 2 * time.Second},
	})
	recommendations, errRecommendations := brace.New(brace.Config{
		Name:    "recommendations",
		Timeout: 500 * time.Millisecond,
		Retry:   brace.RetryConfig{MaxAttempts: 1}, // the cache is quicker than a retry
	})
	if err := errors.Join(errPayments, errInventory, errRecommendations); err != nil {
		return nil, err
	}
	return &shop{
		at:              at,
		payments:        bracehttp.NewClient(payments),
		inventory:       bracehttp.NewClient(inventory),
		recommendations: recommendations,
		lastRecommended: brace.NewLastGood[string, []string](brace.LastGoodConfig{}),
	}, nil
}

// checkout can run any number of times for one order, even at once. After an
// error the order may be half done, and running it again finishes it.
func (s *shop) checkout(ctx context.Context, o order) (confirmation, error) {
	if err := step(ctx, o, "reserve", s.inventory, s.at.inventory+"/reservations"); err != nil {
		return confirmation{}, err
	}
	if err := step(ctx, o, "charge", s.payments, s.at.payments+"/charges"); err != nil {
		return confirmation{}, err
	}
	if err := step(ctx, o, "capture", s.payments, s.at.payments+"/captures"); err != nil {
		return confirmation{}, err
	}

	// An order is good without recommendations, so their error is dropped.
	items, stale, _ := s.lastRecommended.Get(ctx, s.recommendations, o.customer, func(ctx context.Context) ([]string, error) {
		return s.recommend(ctx, o.customer)
	})
	return confirmation{recommended: items, fromCache: stale}, nil
}

func step(ctx context.Context, o order, name string, client *http.Client, endpoint string) error {
	// The key comes from the order, so a second delivery sends the same one.
	ctx = brace.WithIdempotencyKey(ctx, brace.DeriveKey(o.id, name))
	form := url.Values{"order": {o.id}}
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, endpoint, strings.NewReader(form.Encode()))
	if err != nil {
		return err
	}
	req.Header.Set("Content-Type", "application/x-www-form-urlencoded")

	resp, err := client.Do(req)
	if err == nil {
		defer resp.Body.Close()
		_, _ = io.Copy(io.Discard, resp.Body) // so that the connection is used again
		err = bracehttp.ResponseError(resp)
	}
	if err != nil {
		return fmt.Errorf("%s %s: %w", name, o.id, err)
	}
	return nil
}

// recommend is one attempt. It runs inside the policy, so a plain client will do.
func (s *shop) recommend(ctx context.Context, customer string) (items []string, err error) {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.at.recommendations+"/for/"+url.PathEscape(customer), nil)
	if err != nil {
		return nil, err
	}
	resp, err := http.DefaultClient.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	if err := bracehttp.ResponseError(resp); err != nil {
		return nil, err
	}
	err = json.NewDecoder(resp.Body).Decode(&items)
	return items, err
}
