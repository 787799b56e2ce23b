package main

import (
	"context"
	"io"
	"net/http"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// This file is the part to copy: two kinds of work that share one dependency.

const timeout = 2 * time.Second

type shop struct {
	client *http.Client
	orders string // the URL of the orders service
}

// newShop sets no limit. The dependency finds how many calls the service can take.
func newShop(orders string) (*shop, error) {
	dependency, err := brace.New(brace.Config{Name: "orders", Timeout: timeout})
	if err != nil {
		return nil, err
	}
	return &shop{bracehttp.NewClient(dependency), orders}, nil
}

func (s *shop) checkout(ctx context.Context) error {
	return s.get(brace.WithPriority(ctx, brace.PriorityCritical))
}

func (s *shop) exportOrder(ctx context.Context) error {
	return s.get(brace.WithPriority(ctx, brace.PriorityBackground))
}

func (s *shop) get(ctx context.Context) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodGet, s.orders, nil)
	if err != nil {
		return err
	}
	resp, err := s.client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	if err := bracehttp.ResponseError(resp); err != nil {
		return err
	}
	_, err = io.Copy(io.Discard, resp.Body)
	return err
}
