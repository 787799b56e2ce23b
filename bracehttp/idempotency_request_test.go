package bracehttp_test

import (
	"bytes"
	"errors"
	"io"
	"net/http"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
)

func TestIdempotencyKeepsScopesApart(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.start(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.Header.Get("Tenant")) })
		for _, want := range []func(keyedReply, int, string){s.wantFresh, s.wantReplay} {
			for tenant, key := range map[string]string{"A": "k", "B": "k", "a": "b:c", "a:b": "c", "a:": "b:c", "a:b:": "c"} {
				r := s.request(key, "10")
				r.Header.Set("Tenant", tenant)
				want(s.send(r), 200, tenant)
			}
		}
		r := s.request("k", "10")
		r.Header.Del("Tenant")
		s.wantProblem(s.send(r), 400, "scope-missing")
		s.wantRuns(6)
	})
}

func TestIdempotencyTakesBareAndQuotedKeysAsOne(t *testing.T) {
	longest := strings.Repeat("k", 255)
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.start(echoCharge)
		for bare, lines := range map[string][]string{
			"order 1": {`"order 1"`},
			`a"b\c`:   {`"a\"b\\c"`},
			"padded":  {"  padded\t"},
			"twice":   {"twice", `"twice"`},
			longest:   {`"` + longest + `"`},
		} {
			s.wantFresh(s.post(bare, "10"), 201, "10")
			r := s.request("", "10")
			r.Header["Idempotency-Key"] = lines
			s.wantReplay(s.send(r), 201, "10")
		}
	})
}

func TestIdempotencyRefusesAMalformedKey(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.start(echoCharge)
		for _, tc := range []struct {
			lines []string
			want  string
		}{
			{[]string{""}, "is empty"},
			{[]string{`" "`}, "is empty"},
			{[]string{strings.Repeat("k", 256)}, "has 256 characters; the limit is 255"},
			{[]string{"clé"}, "printable ASCII"},
			{[]string{`"open`}, "not one quoted string"},
			{[]string{`"a", "b"`}, "not one quoted string"},
			{[]string{`"a\n"`}, "not one quoted string"},
			{[]string{"a", "b"}, "different keys"},
		} {
			r := s.request("", "10")
			r.Header["Idempotency-Key"] = tc.lines
			got := s.send(r)
			s.wantProblem(got, 400, "key-malformed")
			assert.Contains(t, got.body, tc.want)
		}
		s.wantRuns(0)
	})
}

func TestIdempotencyCoversUnsafeMethodsAndRequiresAKeyWhereAsked(t *testing.T) {
	for _, required := range []bool{false, true} {
		withKeyedServer(t, func(t *testing.T, s *keyedServer) {
			s.cfg.RequireKey = required
			s.start(func(http.ResponseWriter, *http.Request) {})
			for method, want := range map[string]struct{ replayed, needsKey bool }{
				"GET": {}, "HEAD": {}, "OPTIONS": {}, "PUT": {true, false}, "DELETE": {true, false},
				"POST": {true, true}, "PATCH": {true, true},
			} {
				send := func(key string) keyedReply {
					r := s.request(key, "")
					r.Method = method
					return s.send(r)
				}
				s.wantFresh(send(method), 200, "")
				assert.Equal(t, want.replayed, send(method).header.Get("Idempotent-Replayed") == "true", method)
				if required && want.needsKey {
					s.wantProblem(send(""), 400, "key-missing")
				} else {
					s.wantFresh(send(""), 200, "")
				}
			}
		})
	}
}

func TestIdempotencyComparesMethodPathAndQuery(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.outer = func(next http.Handler) http.Handler {
			mux := http.NewServeMux()
			mux.Handle("/charges", http.StripPrefix("/charges", next))
			mux.Handle("/refunds", http.StripPrefix("/refunds", next))
			return mux
		}
		s.start(echoCharge)
		s.wantFresh(s.post("k", "10"), 201, "10")
		for _, change := range []func(*http.Request){
			func(r *http.Request) { r.Method = http.MethodPatch },
			func(r *http.Request) { r.URL.Path = "/refunds" },
			func(r *http.Request) { r.URL.RawQuery = "currency=eur" },
		} {
			r := s.request("k", "10")
			change(r)
			s.wantProblem(s.send(r), 422, "mismatch")
		}
		r := s.request("k", "10")
		r.Host = "another-instance"
		r.Header.Set("Authorization", "a refreshed token")
		s.wantReplay(s.send(r), 201, "10")
	})
}

func TestIdempotencyComparesAFormThatOthersParse(t *testing.T) {
	for name, arrange := range map[string]func(*keyedServer){
		"in Scope": func(s *keyedServer) { s.cfg.Scope = func(r *http.Request) string { return r.FormValue("user") } },
		"in outer middleware": func(s *keyedServer) {
			s.outer = func(next http.Handler) http.Handler {
				return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
					assert.NoError(s, r.ParseForm())
					next.ServeHTTP(w, r)
				})
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
				arrange(s)
				s.start(func(w http.ResponseWriter, r *http.Request) { _, _ = io.WriteString(w, r.FormValue("amount")) })
				pay := func(amount string) keyedReply {
					r := s.request("k", "user=u&amount="+amount)
					r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
					return s.send(r)
				}
				s.wantFresh(pay("10"), 200, "10")
				s.wantReplay(pay("10"), 200, "10")
				s.wantProblem(pay("99"), 422, "mismatch")
			})
		})
	}
}

func TestIdempotencyUsesACustomFingerprint(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.cfg.Fingerprint = func(_ *http.Request, body []byte) []byte { return bytes.TrimSpace(body) }
		s.start(echoCharge)
		s.wantFresh(s.post("k", " 10"), 201, " 10")
		s.wantReplay(s.post("k", "10\n"), 201, " 10")
		s.wantProblem(s.post("k", "99"), 422, "mismatch")
	})
}

func TestIdempotencyLimitsTheBodyOfKeyedRequestsOnly(t *testing.T) {
	withKeyedServer(t, func(t *testing.T, s *keyedServer) {
		s.cfg.MaxRequestBytes = 4
		s.start(echoCharge)
		got := s.post("k", "12345")
		s.wantProblem(got, 413, "request-too-large")
		assert.Contains(t, got.body, "at most 4 bytes")
		s.wantFresh(s.post("k", "1234"), 201, "1234")
		s.wantFresh(s.post("", "12345"), 201, "12345")
	})
}

func TestIdempotencyDoesNotSpendAKeyOnABrokenUpload(t *testing.T) {
	withKeyedServer(t, func(_ *testing.T, s *keyedServer) {
		s.outer = func(next http.Handler) http.Handler {
			return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
				if r.ContentLength == 1 {
					r.Body = io.NopCloser(io.MultiReader(r.Body, iotest.ErrReader(errors.New("reset"))))
				}
				next.ServeHTTP(w, r)
			})
		}
		s.start(echoCharge)
		s.wantProblem(s.post("k", "1"), 400, "request-unreadable")
		s.wantFresh(s.post("k", "10"), 201, "10")
	})
}
