package worlds

import (
	"context"
	"fmt"
	"math"
	"math/rand/v2"
	"net/http"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/brace-go/brace/bench/scenario"
)

// A Sign is what in a request says whose quota it uses.
type Sign string

// The signs. Only the server can read the body.
const (
	ByCredential Sign = "credential"
	ByRoute      Sign = "route"
	ByBody       Sign = "body"
)

// A QuotaWorld is an HTTP API with one to six quotas. The calls may exceed the first. On
// average they stay within the others, whose calls are the bystanders.
type QuotaWorld struct {
	Seed    uint64
	About   string
	Timeout time.Duration
	Sign    Sign
	Quotas  int

	calls   []quotaCall
	rate    float64 // of each quota, a second
	window  float64 // in seconds: a fixed window, or the time that fills a token bucket
	fixed   bool
	headers headerStyle
	service time.Duration
	stray   float64 // the chance of a 429 that no quota explains
}

type quotaCall struct {
	at    time.Duration
	quota int
}

func oneOf[T any](r *rand.Rand, choices ...T) T { return choices[r.IntN(len(choices))] }

// DrawQuota returns the quota world with this seed.
func DrawQuota(seed uint64) *QuotaWorld {
	r := rand.New(rand.NewPCG(seed, 99))
	w := &QuotaWorld{
		Seed: seed, Timeout: seconds(logUniform(r, 1, 15)), Sign: oneOf(r, ByCredential, ByRoute, ByBody),
		Quotas: oneOf(r, 1, 1, 2, 3, 6), window: oneOf(r, 1.0, 1, 10, 60), fixed: oneOf(r, true, false),
		headers: oneOf(r, noHeaders, retryAfter, unixReset, bucketReset), service: seconds(logUniform(r, .02, .3)),
	}
	w.rate = math.Round(logUniform(r, 2, min(100, 200/w.window)))
	demand, run := logUniform(r, .6, 3), max(1, int(min(logUniform(r, 1, 30), w.rate*w.window/2)))
	w.About = fmt.Sprintf("%d quotas by %s; %.0f/s, window %.0f s, fixed %v; %s; demand %.1f in runs of %d; timeout %v",
		w.Quotas, w.Sign, w.rate, w.window, w.fixed, w.headers, demand, run, w.Timeout.Round(time.Millisecond))
	w.drawCalls(r, 0, demand, run)
	for q := 1; q < w.Quotas; q++ {
		w.drawCalls(r, q, .1+.5*r.Float64(), run)
	}
	if w.Quotas == 1 && w.Sign == ByBody {
		w.rate, w.stray = 100*w.rate, logUniform(r, .02, .3)
		w.About += fmt.Sprintf("; but 100 times that quota, and %.0f%% stray 429s", 100*w.stray)
	}
	return w
}

// drawCalls adds runs of calls, each of which is one caller's, at demand times the quota.
func (w *QuotaWorld) drawCalls(r *rand.Rand, quota int, demand float64, run int) {
	for now := 0.0; now < max(6*w.window, 600/w.rate); now += r.ExpFloat64() * float64(run) / (demand * w.rate) {
		for i := range run {
			w.calls = append(w.calls, quotaCall{seconds(now) + time.Duration(i)*w.service, quota})
		}
	}
}

// A QuotaResult also has the share of requests that got 429.
type QuotaResult struct {
	Result
	Throttled float64
}

// SendOnce is the client that quota worlds are scored against.
var SendOnce = scenario.HTTPClient{Name: "each request once", New: func(base http.RoundTripper, _ time.Duration) http.RoundTripper { return base }}

// Run plays w against a new instance of c.
func (w *QuotaWorld) Run(t *testing.T, c scenario.HTTPClient) QuotaResult {
	result := QuotaResult{Result: make(Result, len(w.calls))}
	simulate(t, w.Seed, func() {
		server := newQuotaServer(w)
		client := c.New(server, w.Timeout)
		var calls sync.WaitGroup
		for i, call := range w.calls {
			calls.Go(func() {
				time.Sleep(call.at)
				if began := time.Now(); w.send(client, i) {
					result.Result[i] = time.Since(began)
				}
			})
		}
		calls.Wait()
		result.Throttled = server.throttled / server.requests
	})
	return result
}

func (w *QuotaWorld) send(client http.RoundTripper, i int) (ok bool) {
	quota, route, token := w.calls[i].quota, "items", "token"
	switch w.Sign {
	case ByRoute:
		route = []string{"search", "repos", "users", "orders", "files", "teams"}[quota]
	case ByCredential:
		token += strconv.Itoa(quota)
	}
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel() // failsafe-go keeps a goroutine until the context ends.
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, fmt.Sprintf("http://api.invalid/v1/%s/%d", route, 1000+i), nil)
	req.Header.Set("Authorization", "Bearer "+token)
	req.Header.Set(bodyHeader, strconv.Itoa(quota))
	resp, err := client.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}

// A QuotaScore sums up how a client did beside [SendOnce].
type QuotaScore struct {
	Score
	Lost            int // worlds in which over two calls in a hundred fewer succeeded
	Slowed          int // worlds whose median success took over three times as long, plus three gaps between permits
	Shared          int // worlds with bystanders
	BystandersHurt  int // those of them in which bystanders lost as much, or took twice as long
	throttled, base float64
}

// Add counts one world, and describes any harm.
func (s *QuotaScore) Add(w *QuotaWorld, base, got QuotaResult) (harm string) {
	all := compare(base.Result, got.Result, func(int) bool { return true })
	s.Score.Add(all)
	s.throttled, s.base = s.throttled+got.Throttled, s.base+base.Throttled
	if all.Gain < -2 {
		s.Lost++
		harm += fmt.Sprintf("%v; ", all)
	}
	if got.median() > 3*(base.median()+seconds(1/w.rate)) {
		s.Slowed++
		harm += fmt.Sprintf("a median of %v; ", got.median())
	}
	if w.Quotas == 1 {
		return harm
	}
	s.Shared++
	if others := compare(base.Result, got.Result, func(i int) bool { return w.calls[i].quota > 0 }); others.Gain < -2 || others.Slowdown > 2 {
		s.BystandersHurt++
		harm += fmt.Sprintf("bystanders %v; ", others)
	}
	return harm
}

// Throttled returns the mean share of requests that got 429, for the client and for [SendOnce].
func (s QuotaScore) Throttled() (got, base float64) {
	return s.throttled / float64(s.Worlds), s.base / float64(s.Worlds)
}

// ScoreQuotas plays so many worlds from the first seed on: those whose sign is hidden in the body,
// or else the others. It logs each that is harmed.
func ScoreQuotas(t *testing.T, c scenario.HTTPClient, hidden bool, first uint64, worlds int) (s QuotaScore) {
	for seed := first; s.Worlds < worlds; seed++ {
		w := DrawQuota(seed)
		if (w.Sign == ByBody) != hidden {
			continue
		}
		if harm := s.Add(w, w.Run(t, SendOnce), w.Run(t, c)); harm != "" {
			t.Logf("%s, seed %d: %s%s", c.Name, seed, harm, w.About)
		}
	}
	return s
}
