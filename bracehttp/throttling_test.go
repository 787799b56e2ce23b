package bracehttp_test

import (
	"net/http"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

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
		{2 * sec, []string{"x-ms-retry-after-ms", "2000", "Retry-After", "9"}},
		{2 * sec, []string{"x-amz-retry-after", "2000"}},
		{2 * sec, []string{"Retry-After", "2.0"}},
		{2 * sec, []string{"retry-after-ms", "soon", "Retry-After", "2"}},
		{2 * sec, []string{"Retry-After", "2", "RateLimit", `"a";r=0;t=30`}},

		{30 * sec, []string{"RateLimit", `"default";r=0;t=30`}},
		{30 * sec, []string{"RateLimit", `"day";r=5;t=900, "minute"; R=0; t=30;pk=:cHsdsRa894==:`}},
		{90 * sec, []string{"RateLimit", `"a";r=0;t=30`, "RateLimit", `"b";r=0;t=90`}},
		{7 * sec, []string{"RateLimit", `"a\";r=0;t=99,";r=0;t=7`}},
		{5 * sec, []string{"RateLimit", "limit=100, remaining=0, reset=5"}},
		{5 * sec, []string{"RateLimit-Remaining", "0", "RateLimit-Reset", "5"}},
		{5 * sec, []string{"RateLimit-Reset", "5"}},
		{60 * sec, []string{"RateLimit-Remaining", "0", "RateLimit-Reset", "1700000060", "Date", date}},

		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1700000060", "Date", date}},
		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1700000060000", "Date", date}},
		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "60"}},
		{360 * sec, []string{"x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "6m0s",
			"x-ratelimit-remaining-requests", "59", "x-ratelimit-reset-requests", "1s"}},
		{20 * time.Millisecond, []string{"x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "20ms"}},
		{60 * sec, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "2023-11-14T22:14:20.000Z", "Date", date}},
		{60 * sec, []string{"X-Rate-Limit-Remaining", "0", "X-Rate-Limit-Reset", "1700000060", "Date", date}},
		{1250 * time.Millisecond, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", "1700000002", "X-RateLimit-Reset-After", "1.25", "Date", date}},

		// These resets are when the whole bucket is full again.
		{720 * time.Millisecond, []string{"x-ratelimit-limit-requests", "500", "x-ratelimit-remaining-requests", "0", "x-ratelimit-reset-requests", "6m0s"}},
		{sec, []string{"x-ratelimit-limit-tokens", "30000", "x-ratelimit-remaining-tokens", "0", "x-ratelimit-reset-tokens", "1m"}},
		{2 * sec, []string{"anthropic-ratelimit-requests-limit", "30", "anthropic-ratelimit-requests-remaining", "0",
			"anthropic-ratelimit-requests-reset", "2023-11-14T22:14:20Z", "Date", date}},

		{noLimit, []string{"retry-after-ms", huge}},
		{noLimit, []string{"RateLimit", "a;r=0;t=" + huge}},
		{noLimit, []string{"X-RateLimit-Remaining", "0", "X-RateLimit-Reset", huge}},

		{0, []string{"retry-after-ms", "-5"}},
		{0, []string{"retry-after-ms", "NaN"}},
		{0, []string{"RateLimit", `"a";r=1;t=30`}},
		{0, []string{"RateLimit", `"a;r=0;t=30`}},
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
		{"Retry-After", "0"}:            false,
		{"X-RateLimit-Remaining", "0"}:  true,
		{"Retry-After", "never"}:        false,
		{"X-RateLimit-Remaining", "59"}: false,
		{"X-RateLimit-Remaining", ""}:   false,
	} {
		assert.Equal(t, want, verdictOfAnswer(http.StatusForbidden, header[:]...).Throttled, "%q", header)
		assert.False(t, verdictOfAnswer(http.StatusUnauthorized, header[:]...).Throttled)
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
			require.GreaterOrEqual(t, pause, time.Duration(0), "%q", header)
			if v := verdictOfAnswer(http.StatusForbidden, header...); v.Throttled {
				require.Equal(t, pause, v.RetryAfter, "%q", header)
			}
			require.False(t, verdictOfAnswer(http.StatusOK, header...).Throttled, "%q", header)
		}
	})
}
