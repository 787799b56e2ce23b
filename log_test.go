package brace_test

import (
	"errors"
	"log/slog"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

func logInto(out *strings.Builder, level slog.Level) brace.Observer {
	withoutTime := func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == slog.TimeKey {
			return slog.Attr{}
		}
		return a
	}
	return brace.LogObserver(slog.New(slog.NewTextHandler(out, &slog.HandlerOptions{Level: level, ReplaceAttr: withoutTime})))
}

func TestAnOutageDoesNotFloodTheLog(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := newDependency(t, brace.Config{Observers: []brace.Observer{logInto(&out, slog.LevelInfo)}})
		repeat(t.Context(), 100, d, succeed)
		assert.Empty(t, out.String())

		d.Breaker().ForceOpen()
		repeat(t.Context(), 10_000, d, explode)
		time.Sleep(10 * time.Second)
		repeat(t.Context(), 10_000, d, explode)
		assert.Equal(t, `level=WARN msg="brace: state_change" dependency=payments from=closed to=open
level=WARN msg="brace: refusal" dependency=payments reason=breaker_open suppressed=0
level=WARN msg="brace: refusal" dependency=payments reason=breaker_open suppressed=9999
`, out.String())
	})
}

func TestEveryStateChangeIsLogged(t *testing.T) {
	for level, lines := range map[slog.Level]int{slog.LevelInfo: 100, slog.LevelWarn: 50} {
		var out strings.Builder
		b := newDependency(t, brace.Config{Observers: []brace.Observer{logInto(&out, level)}}).Breaker()
		for range 50 {
			b.ForceOpen()
			b.Reset()
		}
		assert.Equal(t, lines, strings.Count(out.String(), "state_change"))
	}
}

func TestTheLogHoldsNoKeyOrErrorText(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		g := brace.NewGroup(brace.GroupConfig{Member: brace.Config{Name: "hosts", Observers: []brace.Observer{logInto(&out, slog.LevelDebug)}}})
		ctx := brace.WithIdempotencyKey(t.Context(), "secret-key")
		_, _ = brace.GetOr(ctx, g.For("a\nb"), yielding(0, scripted(hang, returning(errors.New("secret body"))).run), brace.Value(1))
		for _, part := range []string{"brace: timeout", "brace: retry", "brace: retry_withheld", "brace: fallback", `member="a\nb"`, "attempt=1 duration=5s"} {
			assert.Contains(t, out.String(), part)
		}
		assert.NotContains(t, out.String(), "secret")
	})
}

func TestTheLogsMemoryOfTopicsIsBounded(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		observe := logInto(&out, slog.LevelInfo)
		for i := range 100_000 {
			observe(t.Context(), brace.Event{Kind: brace.EventRefusal, Dependency: strconv.Itoa(i)})
		}
		assert.Equal(t, 4096+1, strings.Count(out.String(), "\n"))
	})
}

func TestLosingAndRejoiningTheFleetIsLogged(t *testing.T) {
	var out strings.Builder
	observe := logInto(&out, slog.LevelInfo)
	observe(t.Context(), brace.Event{Kind: brace.EventFleetLost, Dependency: "payments", Err: errBoom})
	observe(t.Context(), brace.Event{Kind: brace.EventFleetRejoined, Dependency: "payments"})
	assert.Regexp(t, `(?s)WARN msg="brace: fleet_lost" dependency=payments error=boom\n.*INFO msg="brace: fleet_rejoined"`, out.String())
}

func TestAnOutageIsLoggedAsOneOpeningAndOneClosing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var out strings.Builder
		d := newDependency(t, brace.Config{Timeout: time.Second, Observers: []brace.Observer{logInto(&out, slog.LevelInfo)}})
		for _, fn := range []callee{hang, succeed} {
			for range 600 {
				_ = d.Do(t.Context(), fn)
				time.Sleep(100 * ms)
			}
		}
		assert.Equal(t, []string{"from=closed to=open", "from=open to=closed"}, regexp.MustCompile(`from=.*`).FindAllString(out.String(), -1))
		assert.Contains(t, out.String(), `level=WARN msg="brace: retry_withheld" dependency=payments reason=outcome_unknown`)
	})
}

func TestOnlyBadNewsOfAPaceOrAnUpdateIsAWarning(t *testing.T) {
	var out strings.Builder
	observe := logInto(&out, slog.LevelDebug)
	observe(t.Context(), brace.Event{Kind: brace.EventPaceChange, Dependency: "payments", Pace: 2})
	observe(t.Context(), brace.Event{Kind: brace.EventPaceChange, Dependency: "payments"})
	d := newDependency(t, brace.Config{Observers: []brace.Observer{observe}})
	assert.NoError(t, d.Update(brace.Config{}))
	assert.Error(t, d.Update(brace.Config{Endpoints: []string{"https://host/secret?"}}))
	assert.Equal(t, `level=WARN msg="brace: pace_change" dependency=payments per_second=2
level=INFO msg="brace: pace_change" dependency=payments per_second=0
level=DEBUG msg="brace: update" dependency=payments suppressed=0
level=WARN msg="brace: update" dependency=payments reason=invalid suppressed=0
`, out.String())
}
