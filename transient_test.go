package brace_test

import (
	"context"
	"crypto/tls"
	"errors"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/url"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// handshakeAnsweredWith returns the error of a TLS client whose server sends reply.
func handshakeAnsweredWith(t *testing.T, reply []byte) error {
	client, server := net.Pipe()
	defer client.Close()
	go func() { _, _ = io.Copy(io.Discard, server) }()
	go func() { _, _ = server.Write(reply) }()
	return tls.Client(client, &tls.Config{ServerName: "origin.test"}).HandshakeContext(t.Context())
}

func TestOnlyATLSFaultThatWillRecurIsFinal(t *testing.T) {
	alert := func(code byte) []byte { return []byte{21, 3, 3, 0, 2, 2, code} }
	for name, c := range map[string]struct {
		reply    []byte
		attempts int
	}{
		"internal_error":       {alert(80), 3},
		"bad_record_mac":       {alert(20), 3},
		"handshake_failure":    {alert(40), 1},
		"bad_certificate":      {alert(42), 1},
		"protocol_version":     {alert(70), 1},
		"certificate_required": {alert(116), 1},
		"not TLS":              {[]byte("HTTP/1.1 400 Bad Request\r\n\r\n"), 1},
	} {
		err, attempts := handshakeAnsweredWith(t, c.reply), 0
		require.Error(t, err, name)
		assert.Equal(t, c.attempts > 1, brace.IsTransient(err), name)
		assert.Equal(t, c.attempts > 1, brace.IsTransient(&net.OpError{Op: "proxyconnect", Err: err}), name)

		retry := brace.NewRetry(brace.RetryConfig{BaseDelay: time.Millisecond, MaxDelay: time.Millisecond})
		assert.Error(t, retry.Do(t.Context(), func(context.Context) error { attempts++; return err }))
		assert.Equal(t, c.attempts, attempts, name)
	}
}

func TestResetHTTP2StreamIsTransient(t *testing.T) {
	server := httptest.NewUnstartedServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { panic(http.ErrAbortHandler) }))
	server.EnableHTTP2 = true
	server.StartTLS()
	defer server.Close()

	_, err := server.Client().Get(server.URL) //nolint:bodyclose,noctx // there is no response
	require.ErrorContains(t, err, "INTERNAL_ERROR")
	assert.True(t, brace.IsTransient(err))
}

func TestErrorThatOnlyQuotesAConnectionFaultIsNotTransient(t *testing.T) {
	assert.False(t, brace.IsTransient(&url.Error{Op: "Get", URL: "http2: server sent GOAWAY", Err: errors.New("no such order")}))
}
