package bracehttp_test

import (
	"context"
	"encoding/json"
	"io"
	"log"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/dedup"
)

// keyedServer is a real server with the middleware in front of a counted handler.
type keyedServer struct {
	*testing.T
	protoMajor int
	cfg        bracehttp.IdempotencyConfig
	outer      func(http.Handler) http.Handler
	server     *httptest.Server
	runs       atomic.Int32
}

// withKeyedServer runs test on HTTP/1.1 and on HTTP/2.
func withKeyedServer(t *testing.T, test func(t *testing.T, s *keyedServer)) {
	for major, name := range map[int]string{1: "HTTP1", 2: "HTTP2"} {
		t.Run(name, func(t *testing.T) {
			test(t, &keyedServer{
				T:          t,
				protoMajor: major,
				cfg:        bracehttp.IdempotencyConfig{Scope: func(r *http.Request) string { return r.Header.Get("Tenant") }},
				outer:      func(h http.Handler) http.Handler { return h },
			})
		})
	}
}

func (s *keyedServer) start(handler http.HandlerFunc) {
	counted := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		assert.Equal(s, s.protoMajor, r.ProtoMajor)
		s.runs.Add(1)
		handler(w, r)
	})
	var protocols http.Protocols
	protocols.SetHTTP1(s.protoMajor == 1)
	protocols.SetUnencryptedHTTP2(s.protoMajor == 2)
	s.server = httptest.NewUnstartedServer(s.outer(bracehttp.Idempotency(s.cfg)(counted)))
	s.server.Config.Protocols = &protocols
	s.server.Config.ErrorLog = log.New(io.Discard, "", 0)
	s.server.Start()
	s.server.Client().Transport.(*http.Transport).Protocols = &protocols
	s.Cleanup(s.server.Close)
}

func echoCharge(w http.ResponseWriter, r *http.Request) {
	w.WriteHeader(http.StatusCreated)
	_, _ = io.Copy(w, r.Body)
}

// startGated starts a handler that tells entered, then waits for proceed to close.
func (s *keyedServer) startGated() (entered, proceed chan struct{}) {
	entered, proceed = make(chan struct{}, 100), make(chan struct{})
	s.start(func(w http.ResponseWriter, r *http.Request) {
		entered <- struct{}{}
		<-proceed
		assert.NoError(s, r.Context().Err())
		echoCharge(w, r)
	})
	return entered, proceed
}

func (s *keyedServer) request(key, body string) *http.Request {
	r, err := http.NewRequestWithContext(s.Context(), http.MethodPost, s.server.URL+"/charges", strings.NewReader(body))
	require.NoError(s, err)
	r.GetBody = nil // or net/http would repeat it by itself
	r.Header.Set("Tenant", "acme")
	if key != "" {
		r.Header.Set("Idempotency-Key", key)
	}
	return r
}

type keyedReply struct {
	status          int
	header, trailer http.Header
	body            string
	err             error
}

func (s *keyedServer) send(r *http.Request) keyedReply {
	resp, err := s.server.Client().Do(r)
	if err != nil {
		return keyedReply{err: err}
	}
	defer resp.Body.Close()
	body, err := io.ReadAll(resp.Body)
	return keyedReply{resp.StatusCode, resp.Header, resp.Trailer, string(body), err}
}

func (s *keyedServer) post(key, body string) keyedReply { return s.send(s.request(key, body)) }

func (s *keyedServer) sendLater(r *http.Request) <-chan keyedReply {
	reply := make(chan keyedReply, 1)
	go func() { reply <- s.send(r) }()
	return reply
}

func (s *keyedServer) wantRuns(n int) {
	s.Helper()
	assert.EqualValues(s, n, s.runs.Load(), "runs of the handler")
}

func (s *keyedServer) wantFresh(got keyedReply, status int, body string) {
	s.Helper()
	require.NoError(s, got.err)
	assert.Equal(s, status, got.status)
	assert.Equal(s, body, got.body)
	assert.Empty(s, got.header.Get("Idempotent-Replayed"))
}

func (s *keyedServer) wantReplay(got keyedReply, status int, body string) {
	s.Helper()
	require.NoError(s, got.err)
	assert.Equal(s, status, got.status)
	assert.Equal(s, body, got.body)
	assert.Equal(s, "true", got.header.Get("Idempotent-Replayed"))
}

// wantProblem also checks that the answer gives the right advice on retrying.
func (s *keyedServer) wantProblem(got keyedReply, status int, code string) {
	s.Helper()
	require.NoError(s, got.err)
	assert.Equal(s, status, got.status)
	assert.Equal(s, "application/problem+json", got.header.Get("Content-Type"))
	var p struct {
		Type, Title, Detail string
		Status              int
	}
	require.NoError(s, json.Unmarshal([]byte(got.body), &p))
	assert.Equal(s, "urn:brace:problem:idempotency-"+code, p.Type)
	assert.Equal(s, status, p.Status)
	assert.NotEmpty(s, p.Title)
	assert.NotEmpty(s, p.Detail)
	assert.Equal(s, status == 409 || status == 503, got.header.Get("Retry-After") == "1", "Retry-After")
	assert.Equal(s, status == 422 || status == 500, got.header.Get("X-Should-Retry") == "false", "X-Should-Retry")
}

// hookedStore replaces some methods of a memory store.
type hookedStore struct {
	dedup.Store
	claim    func(context.Context, dedup.Claim) (dedup.Record, error)
	renew    func(context.Context, dedup.Claim) error
	complete func(context.Context, dedup.Claim, []byte) error
}

func newHookedStore() *hookedStore {
	m := dedup.NewMemoryStore(dedup.MemoryConfig{})
	return &hookedStore{m, m.Claim, m.Renew, m.Complete}
}

func (s *hookedStore) Claim(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
	return s.claim(ctx, c)
}

func (s *hookedStore) Renew(ctx context.Context, c dedup.Claim) error { return s.renew(ctx, c) }

func (s *hookedStore) Complete(ctx context.Context, c dedup.Claim, result []byte) error {
	return s.complete(ctx, c, result)
}

func (s *hookedStore) transactional() *hookedStore {
	s.claim = func(ctx context.Context, c dedup.Claim) (dedup.Record, error) {
		record, err := s.Store.Claim(ctx, c)
		record.WithTx = func(ctx context.Context) context.Context { return ctx }
		return record, err
	}
	return s
}
