package main

import (
	"context"
	"io"
	"net"
	"net/http"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestServesTheMetricsOfItsOwnTraffic(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	require.NoError(t, err)
	ctx, stop := context.WithCancel(t.Context())
	done := make(chan error, 1)
	go func() { done <- run(ctx, listener, time.Hour) }()

	assert.EventuallyWithT(t, func(t *assert.CollectT) {
		resp, err := http.Get("http://" + listener.Addr().String() + "/metrics")
		require.NoError(t, err)
		defer resp.Body.Close()
		page, err := io.ReadAll(resp.Body)
		require.NoError(t, err)
		assert.Contains(t, string(page), `brace_calls_total{brace_dependency="payments",brace_outcome="success"`)
		assert.Contains(t, string(page), `brace_dedup_requests_total{brace_handler="charge",brace_outcome="executed"`)
	}, 30*time.Second, 20*time.Millisecond)

	stop()
	assert.NoError(t, <-done)
}
