package bracehttp_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// handlerBase serves requests with no socket, so that a test can run in virtual time.
type handlerBase http.HandlerFunc

func (h handlerBase) RoundTrip(req *http.Request) (*http.Response, error) {
	w := httptest.NewRecorder()
	h(w, req)
	return w.Result(), nil
}

// quotaClient returns a function that makes one request to h under the default settings.
func quotaClient(t *testing.T, h http.HandlerFunc) func(ctx context.Context, method string) error {
	d, err := brace.New(brace.Config{Name: "api"})
	require.NoError(t, err)
	transport := bracehttp.NewTransport(d, bracehttp.TransportConfig{Base: handlerBase(h)})
	return func(ctx context.Context, method string) error {
		resp, err := transport.RoundTrip(httptest.NewRequestWithContext(ctx, method, "http://api.invalid/", http.NoBody))
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		return bracehttp.ResponseError(resp)
	}
}

func verdictOfAnswer(status int, header ...string) brace.Verdict {
	resp := &http.Response{StatusCode: status, Header: http.Header{}}
	for pair := range slices.Chunk(header, 2) {
		resp.Header.Add(pair[0], pair[1])
	}
	return brace.VerdictOf(bracehttp.ResponseError(resp))
}

func TestThePauseThatAThrottledResponseAsksFor(t *testing.T) {
	const (
		sec  = time.Second
		date = "Tue, 14 Nov 2023 22:13:20 GMT" // 1700000000
		huge = "99999999999999999999999999"
	)
	for _, tc := range []struct {
		want   time.Duration
		header []string
	}{
		{1500 * time.Millisecond, []string{"retry-after-ms", "1500", "Retry-After", "2"}},
		{2500 * time.Microsecond, []string{"retry-after-ms", " 2.5 "}},
		{2 * sec, []string{"retry-after-ms", "soon", "Retry-After", "2"}},
		{2 * sec, []string{"Retry-After", "2", "RateLimit", `"a";r=0;t=30`}},

		{30 * sec, []string{"RateLimit", `"default";r=0;t=30`}},
		{30 * sec, []string{"RateLimit", `"day";r=5;t=900, "minute"; R=0; t=30;pk=:cHsdsRa894==:`}},
		{90 * sec, []string{"RateLimit", `"a";r=0;t=30`, "RateLimit", `"b";r=0;t=90`}},
		{7 * sec, []string{"RateLimit", `"a\";r=0;t=99,";r=0;t=7`}},
		{5 * sec, []string{"RateLimit", "limit=100, remaining=0, reset=5"}},
		{5 * sec, []string{"RateLimit-Remaining", "0", "RateLimit-Reset", "5"}},

		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1700000060", "Date", date}},
		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1700000060000", "Date", date}},
		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"}},
		{360 * sec, []string{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "6m0s",
			"x-ratelimit-remaining-requests", "59", "x-ratelimit-reset-requests", "1s"}},
		{20 * time.Millisecond, []string{"x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "20ms"}},

		{24 * time.Hour, []string{"retry-after-ms", huge}},
		{24 * time.Hour, []string{"RateLimit", "a;r=0;t=" + huge}},
		{24 * time.Hour, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", huge}},

		{0, []string{"retry-after-ms", "-5"}},
		{0, []string{"retry-after-ms", "NaN"}},
		{0, []string{"RateLimit", `"a";r=1;t=30`}},
		{0, []string{"RateLimit", `"a";r=-1;t=30`}},
		{0, []string{"RateLimit", `"a;r=0;t=30`}},
		{0, []string{"RateLimit-Reset", "5"}},
		{0, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1699999000", "Date", date}},
		{0, []string{"x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "-1s"}},
	} {
		v := verdictOfAnswer(http.StatusTooManyRequests, tc.header...)
		assert.True(t, v.Throttled)
		assert.Equal(t, tc.want, v.RetryAfter, "%q", tc.header)
	}
}

func TestA403IsThrottledOnlyWithAPauseOrASpentQuota(t *testing.T) {
	for header, want := range map[[2]string]bool{
		{"Retry-After", "5"}:            true,
		{"Retry-After", "0"}:            true,
		{"X-RateLimit-Remaining", "0"}:  true,
		{"Retry-After", "never"}:        false,
		{"X-RateLimit-Remaining", "59"}: false,
		{"X-RateLimit-Remaining", ""}:   false,
	} {
		assert.Equal(t, want, verdictOfAnswer(http.StatusForbidden, header[:]...).Throttled, "%q", header)
		assert.False(t, verdictOfAnswer(http.StatusUnauthorized, header[:]...).Throttled)
	}
}

func TestAThrottledRequestIsRetriedAfterItsPauseIfThatIsSafe(t *testing.T) {
	for _, tc := range []struct {
		method string
		first  http.HandlerFunc
		after  time.Duration // 0 for no retry
	}{
		{http.MethodPost, answer(http.StatusTooManyRequests, "retry-after-ms", "1500"), 1500 * time.Millisecond},
		{http.MethodGet, answer(http.StatusServiceUnavailable, "retry-after-ms", "1500"), 1500 * time.Millisecond},
		{http.MethodGet, answer(http.StatusForbidden, "Retry-After", "5"), 5 * time.Second},
		{http.MethodPost, answer(http.StatusForbidden, "Retry-After", "5"), 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			start, next := time.Now(), tc.first
			err := quotaClient(t, func(w http.ResponseWriter, r *http.Request) {
				next(w, r)
				next = answer(http.StatusOK)
			})(brace.Patient(t.Context()), tc.method)
			assert.Equal(t, tc.after == 0, brace.VerdictOf(err).Throttled)
			assert.WithinRange(t, time.Now(), start.Add(tc.after), start.Add(tc.after*5/4))
		})
	}
}

func TestASpentQuotaHoldsCallsBackBeforeThe429(t *testing.T) {
	const perWindow, window = 20, 10 * time.Second
	for name, hint := range map[string]func(remaining string, reset time.Time) []string{
		"IETF": func(remaining string, reset time.Time) []string {
			return []string{"RateLimit", fmt.Sprintf(`"a";r=%s;t=%d`, remaining, (time.Until(reset)+time.Second-1)/time.Second)}
		},
		"GitHub": func(remaining string, reset time.Time) []string {
			return []string{"X-RateLimit-Remaining", remaining, "X-RateLimit-Reset", strconv.FormatInt(reset.Unix(), 10)}
		},
		"OpenAI": func(remaining string, reset time.Time) []string {
			return []string{"x-ratelimit-remaining-requests", remaining, "x-ratelimit-reset-requests", time.Until(reset).String()}
		},
	} {
		for _, workers := range []int{1, 7, 100} {
			synctest.Test(t, func(t *testing.T) {
				var mu sync.Mutex
				used, refused := make(map[time.Time]int), 0
				get := quotaClient(t, func(w http.ResponseWriter, r *http.Request) {
					mu.Lock()
					reset, status := time.Now().Truncate(window).Add(window), http.StatusOK
					if used[reset]++; used[reset] > perWindow {
						status, refused = http.StatusTooManyRequests, refused+1
					}
					header := hint(strconv.Itoa(max(perWindow-used[reset], 0)), reset)
					mu.Unlock()
					time.Sleep(20 * time.Millisecond)
					answer(status, header...)(w, r)
				})
				start, ctx := time.Now(), brace.Patient(t.Context())
				require.NoError(t, get(ctx, http.MethodGet))
				var taken atomic.Int64
				var wg sync.WaitGroup
				for range workers {
					wg.Go(func() {
						for taken.Add(1) < 10*perWindow {
							assert.NoError(t, get(ctx, http.MethodGet))
						}
					})
				}
				wg.Wait()
				assert.Zero(t, refused, "%s, %d workers", name, workers)
				assert.Less(t, time.Since(start), 10*window, "%s, %d workers", name, workers)
			})
		}
	}
}

func TestTheVeryFirstAnswerCanSayThatTheQuotaIsSpent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		get := quotaClient(t, answer(http.StatusOK, "RateLimit", `"a";r=0;t=20`))
		require.NoError(t, get(t.Context(), http.MethodGet))
		err := get(t.Context(), http.MethodGet)
		assert.ErrorIs(t, err, brace.ErrRateLimited)
		assert.Equal(t, 20*time.Second, brace.VerdictOf(err).RetryAfter)
	})
}

func TestOneAccountsSpentQuotaDoesNotStallTheOthers(t *testing.T) {
	spent := []string{"RateLimit-Remaining", "0", "RateLimit-Reset", "3600"}
	for name, tc := range map[string]struct{ others, one http.HandlerFunc }{
		"others have no hints": {answer(http.StatusOK), answer(http.StatusOK, spent...)},
		"others have plenty":   {answer(http.StatusOK, "RateLimit", "a;r=4000;t=3600"), answer(http.StatusOK, spent...)},
		"it is refused":        {answer(http.StatusOK), answer(http.StatusForbidden, spent...)},
		"a cache kept it":      {answer(http.StatusOK, "RateLimit", "a;r=0;t=3600", "Age", "5"), answer(http.StatusOK)},
	} {
		synctest.Test(t, func(t *testing.T) {
			handler := tc.others
			get := quotaClient(t, func(w http.ResponseWriter, r *http.Request) { handler(w, r) })
			for range 100 {
				handler = tc.others
				require.NoError(t, get(t.Context(), http.MethodGet), name)
				handler = tc.one
				_ = get(t.Context(), http.MethodGet)
				time.Sleep(100 * time.Millisecond)
			}
		})
	}
}

func FuzzQuotaHints(f *testing.F) {
	for _, seed := range [][2]string{
		{`"a";r=0;t=30, "b\"";r=1`, "6m0s"}, {"0", "1700000060"}, {"remaining=0, reset=5", "1e309"}, {"0.", "-9h"}, {`"\`, ""},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, first, second string) {
		for _, header := range [][]string{
			{"Retry-After-Ms", first},
			{"RateLimit", first, "RateLimit", second},
			{"RateLimit-Remaining", first, "RateLimit-Reset", second},
			{"X-RateLimit-Remaining", first, "X-RateLimit-Reset", second},
			{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", first, "Date", second},
			{"X-RateLimit-Remaining-Tokens", first, "X-RateLimit-Reset-Tokens", second},
		} {
			pause := verdictOfAnswer(http.StatusTooManyRequests, header...).RetryAfter
			require.True(t, pause >= 0 && pause <= 24*time.Hour, "%q gives %v", header, pause)
			if pause > 0 {
				require.True(t, verdictOfAnswer(http.StatusForbidden, header...).Throttled, "%q", header)
			}
		}
	})
}
