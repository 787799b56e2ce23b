package bracehttp_test

import (
	"context"
	"math"
	"math/big"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const (
	noLimit    time.Duration = math.MaxInt64
	serverDate               = "Sun, 06 Nov 1994 08:49:00 GMT" // far from the client's clock
)

var retryAfterForms = map[string]time.Duration{
	"120": 2 * time.Minute, " 007 ": 7 * time.Second, "0": 0,
	"2.0": 2 * time.Second, "1.5": 1500 * time.Millisecond, `"3"`: 3 * time.Second, "1m": time.Minute,
	"784111777": 37 * time.Second, "784111777000": 37 * time.Second, "1994-11-06T08:49:37Z": 37 * time.Second,
	"9223372037": noLimit, strings.Repeat("9", 40): noLimit,
	"-5": 0, "+5": 0, "soon": 0, "": 0,
	"Sun, 06 Nov 1994 08:49:37 GMT":  37 * time.Second,
	"Sunday, 06-Nov-94 08:49:37 GMT": 37 * time.Second,
	"Sun Nov  6 08:49:37 1994":       37 * time.Second,
	"Sun, 06 Nov 1994 08:49:37 UTC":  37 * time.Second,
	"Sun, 06 Nov 1994 08:00:00 GMT":  0,
	"Fri, 31 Dec 9999 23:59:59 GMT":  noLimit,
}

func TestRetryAfterIsReadInEveryForm(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for value, want := range retryAfterForms {
			o := t.serve(answer(503, "Retry-After", value, "Date", serverDate))
			got := t.get(t.client(dependency(t, brace.Config{Retry: brace.RetryConfig{MaxRetryAfter: time.Second}})), o.URL)

			assert.Equal(t, want, brace.VerdictOf(got.failure).RetryAfter, value)
			if want == 0 {
				assert.Equal(t, 3, o.requests(), "%q falls back to the backoff", value)
			} else {
				assert.ErrorIs(t, got.failure, brace.ErrPauseTooLong, value)
			}
		}
	})
}

func TestRetryWaitsForTheRequestedPause(t *testing.T) {
	for _, value := range []string{"8", "Sat, 01 Jan 2000 00:00:08 GMT"} { // a bubble's clock starts in 2000
		synctest.Test(t, func(test *testing.T) {
			t, start := newWire(test, 1), time.Now()
			cfg := bracehttp.TransportConfig{Base: handlerAsBase(answer(429, "Retry-After", value))}
			t.get(t.clientWith(dependency(t, brace.Config{Retry: brace.RetryConfig{MaxAttempts: 2}}), cfg), "http://origin.test")
			assert.WithinRange(t, time.Now(), start.Add(8*time.Second), start.Add(10*time.Second))
		})
	}
}

var digits = regexp.MustCompile(`^[0-9]+$`)

// count is the model of a number of units: exact arithmetic, then saturation.
func count(value string, unit time.Duration) (d time.Duration, ok bool) {
	if !digits.MatchString(value) {
		return 0, false
	}
	n, _ := new(big.Int).SetString(value, 10)
	if !n.Mul(n, big.NewInt(int64(unit))).IsInt64() {
		return noLimit, true
	}
	return time.Duration(n.Int64()), true
}

func FuzzRetryAfter(f *testing.F) {
	for value := range retryAfterForms {
		f.Add(value, serverDate)
	}
	f.Fuzz(func(t *testing.T, value, date string) {
		err := bracehttp.ResponseError(&http.Response{StatusCode: http.StatusTooManyRequests, Header: http.Header{"Retry-After": {value}, "Date": {date}}})
		pause := brace.VerdictOf(err).RetryAfter
		require.GreaterOrEqual(t, pause, time.Duration(0))
		// A number of nine digits or more may be a Unix time.
		if want, ok := count(strings.TrimSpace(value), time.Second); ok && want < 1e8*time.Second && date == serverDate {
			require.Equal(t, want, pause)
		}

		w := httptest.NewRecorder()
		bracehttp.WriteError(w, err)
		passedOn, _ := count(w.Header().Get("Retry-After"), time.Second)
		require.GreaterOrEqual(t, passedOn, pause)
		require.Less(t, passedOn-pause, time.Second)
	})
}

// timeGiven returns what Deadline leaves a handler, and 0 if that does not run.
func timeGiven(t *testing.T, cfg bracehttp.DeadlineConfig, inherited time.Duration, header http.Header) (given time.Duration) {
	synctest.Test(t, func(t *testing.T) {
		r := httptest.NewRequest(http.MethodGet, "/", nil)
		r.Header = header
		if inherited != noLimit {
			ctx, cancel := context.WithTimeout(t.Context(), inherited)
			defer cancel()
			r = r.WithContext(ctx)
		}
		bracehttp.Deadline(cfg)(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
			given = noLimit
			if deadline, ok := r.Context().Deadline(); ok {
				given = time.Until(deadline)
			}
			assert.NoError(t, r.Context().Err())
		})).ServeHTTP(httptest.NewRecorder(), r)
	})
	return given
}

const (
	ourTimeout     = "X-Request-Timeout-Ms"
	grpcTimeout    = "Grpc-Timeout"
	connectTimeout = "Connect-Timeout-Ms"
	envoyTimeout   = "X-Envoy-Expected-Rq-Timeout-Ms"
)

func TestDeadlineTakesTheLeastTimeGiven(t *testing.T) {
	for _, c := range []struct {
		header http.Header
		want   time.Duration
	}{
		{http.Header{}, noLimit},
		{http.Header{ourTimeout: {"250"}}, 250 * time.Millisecond},
		{http.Header{ourTimeout: {"900, 250", "300"}}, 250 * time.Millisecond},
		{http.Header{ourTimeout: {"0"}}, 0},
		{http.Header{ourTimeout: {"-5", "1.5", "soon", ""}}, noLimit},
		{http.Header{ourTimeout: {strings.Repeat("9", 30)}}, noLimit},
		{http.Header{connectTimeout: {"9999999999"}}, 9999999999 * time.Millisecond},
		{http.Header{envoyTimeout: {"15000"}}, 15 * time.Second},
		{http.Header{envoyTimeout: {"0"}}, noLimit},
		{http.Header{grpcTimeout: {"2M"}}, 2 * time.Minute},
		{http.Header{grpcTimeout: {"2m"}}, 2 * time.Millisecond},
		{http.Header{grpcTimeout: {"0S"}}, 0},
		{http.Header{grpcTimeout: {"99999999H"}}, noLimit},
		{http.Header{grpcTimeout: {"2s", "2", "S", "-2S", ""}}, noLimit},
		{http.Header{ourTimeout: {"900"}, grpcTimeout: {"1S"}, connectTimeout: {"700"}, envoyTimeout: {"800"}}, 700 * time.Millisecond},
	} {
		assert.Equal(t, c.want, timeGiven(t, bracehttp.DeadlineConfig{}, noLimit, c.header), c.header)
		assert.Equal(t, min(c.want, time.Second), timeGiven(t, bracehttp.DeadlineConfig{Max: time.Second}, noLimit, c.header), c.header)
		assert.Equal(t, min(c.want, time.Second), timeGiven(t, bracehttp.DeadlineConfig{}, time.Second, c.header), c.header)
	}
}

func FuzzTimeLeftHeaders(f *testing.F) {
	for _, value := range []string{"250", "0", "-1", "99999999H", "5u", "7n", " 1 ,2S", "9223372036855", ""} {
		f.Add(value)
	}
	units := map[string]time.Duration{
		"H": time.Hour, "M": time.Minute, "S": time.Second, "m": time.Millisecond, "u": time.Microsecond, "n": time.Nanosecond,
	}
	f.Fuzz(func(t *testing.T, line string) {
		const limit = 1000 * time.Hour
		want := map[string]time.Duration{ourTimeout: limit, connectTimeout: limit, envoyTimeout: limit, grpcTimeout: limit}
		for value := range strings.SplitSeq(line, ",") {
			value = strings.TrimSpace(value)
			for name := range want {
				d, ok := count(value, time.Millisecond)
				if name == grpcTimeout {
					suffix := strings.TrimLeft(value, "0123456789")
					d, ok = count(strings.TrimSuffix(value, suffix), units[suffix])
					ok = ok && units[suffix] > 0
				}
				if ok && (d > 0 || name != envoyTimeout) {
					want[name] = min(want[name], d)
				}
			}
		}
		for name, d := range want {
			assert.Equal(t, d, timeGiven(t, bracehttp.DeadlineConfig{Max: limit}, noLimit, http.Header{name: {line}}), name)
		}
	})
}
