package bracetest

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"net/http/httptest"
)

const (
	keyHeader    = "Idempotency-Key"
	maxBodyBytes = 64 << 20
)

// Transport returns base, or [http.DefaultTransport] if that is nil, subject to
// the faults. Use it as the Base of a bracehttp transport. An attempt that is
// made to fail never reaches base, so a dependency that is down needs no server.
func (in *Injector) Transport(base http.RoundTripper) http.RoundTripper {
	if base == nil {
		base = http.DefaultTransport
	}
	return &transport{in, base}
}

type transport struct {
	injector *Injector
	base     http.RoundTripper
}

func (t *transport) RoundTrip(req *http.Request) (*http.Response, error) {
	attempt, cfg, err := t.injector.begin(req.Context(), req.Header.Get(keyHeader))
	if err != nil || attempt.Failed {
		if req.Body != nil {
			_ = req.Body.Close()
		}
		if err = cmp.Or(err, cfg.Err); err != nil {
			return nil, err
		}
		answer := httptest.NewRecorder()
		writeFailure(answer, cfg)
		resp := answer.Result()
		resp.Request = req
		return resp, nil
	}

	resp, err := t.base.RoundTrip(req)
	if err != nil || !attempt.ReplyLost {
		return resp, err
	}
	_ = resp.Body.Close()
	return nil, ErrReplyLost
}

func (t *transport) CloseIdleConnections() {
	(&http.Client{Transport: t.base}).CloseIdleConnections()
}

// Handler returns next subject to the faults, for a real test server. To lose a
// reply it runs next to the end, then breaks the connection or HTTP/2 stream. It
// reads each request's body first, and refuses one of more than 64 MiB.
func (in *Injector) Handler(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		// An HTTP/1 server notices that the client has left only once the body is read.
		body, readErr := io.ReadAll(http.MaxBytesReader(w, r.Body, maxBodyBytes))
		if readErr != nil {
			http.Error(w, "bracetest: "+readErr.Error(), http.StatusBadRequest)
			return
		}
		r = r.WithContext(r.Context())
		r.Body = io.NopCloser(bytes.NewReader(body))

		attempt, cfg, err := in.begin(r.Context(), r.Header.Get(keyHeader))
		switch {
		case err != nil:
			panic(http.ErrAbortHandler) // returning would answer 200
		case attempt.Failed:
			writeFailure(w, cfg)
		case attempt.ReplyLost:
			next.ServeHTTP(&httptest.ResponseRecorder{}, r)
			panic(http.ErrAbortHandler)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

func writeFailure(w http.ResponseWriter, cfg Config) {
	w.WriteHeader(cmp.Or(cfg.Status, http.StatusServiceUnavailable))
	_, _ = io.WriteString(w, ErrInjected.Error())
}
