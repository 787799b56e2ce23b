package scenario

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net/http"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/brace-go/brace"
)

// Every run of a [QuotaScenario] lasts quotaLength, and is measured from
// quotaStart to quotaEnd.
const (
	quotaStart  = 10 * time.Second
	quotaEnd    = 40 * time.Second
	quotaLength = 50 * time.Second
)

// A QuotaScenario is an HTTP API that turns requests away, and the calls to it.
type QuotaScenario struct {
	Name  string
	Seed  uint64
	Point // Rate sizes the API, whose workers are 80% busy at that rate

	Quota      float64       // requests a second; 0 for no quota
	Burst      float64       // the size of the quota's token bucket
	Window     time.Duration // if set, the quota is a fixed window instead
	RetryAfter string        // the header of a 429, if it has one
	OneAccount float64       // this share of the measured calls always gets 429
	Down       time.Duration // every request gets 503 for this long, from quotaStart

	Usual, Peak float64 // calls a second, outside the measured time and in it
	Goroutines  int     // or else so many call back to back, all through it
	Patient     bool
	Instances   int // clients that share the calls; default 1
}

// The quota scenarios.
var (
	quotaAPI = Point{Rate: 1000, Service: 20 * time.Millisecond, Timeout: 500 * time.Millisecond}

	OverQuota    = QuotaScenario{Name: "quota", Point: quotaAPI, Quota: 100, Burst: 100, RetryAfter: "1", Usual: 80, Peak: 240}
	SharedQuota  = QuotaScenario{Name: "shared quota", Point: quotaAPI, Quota: 100, Burst: 100, RetryAfter: "1", Usual: 80, Peak: 240, Instances: 4}
	OneAccount   = QuotaScenario{Name: "one account", Point: quotaAPI, OneAccount: 0.6, RetryAfter: "1", Usual: 1000, Peak: 1000}
	QuotaBatch   = QuotaScenario{Name: "quota batch", Point: quotaAPI, Quota: 100, Burst: 100, RetryAfter: "1", Goroutines: 200, Patient: true}
	PatientBatch = QuotaScenario{Name: "batch", Point: quotaAPI, Goroutines: 1000, Patient: true}
	Restart      = QuotaScenario{Name: "restart", Point: quotaAPI, Down: 2 * time.Second, Usual: 50, Peak: 50, Patient: true}
)

// measured reports whether t is in the time that s is about.
func (s QuotaScenario) measured(t time.Duration) bool {
	return t >= quotaStart && t < quotaStart+s.measuredFor()
}

func (s QuotaScenario) measuredFor() time.Duration { return cmp.Or(s.Down, quotaEnd-quotaStart) }

// A Fraction counts the cases in which something held.
type Fraction struct{ Held, Of float64 }

// Share returns Held as a share of all the cases.
func (f Fraction) Share() float64 { return f.Held / f.Of }

func (f *Fraction) add(held bool) {
	f.Of++
	if held {
		f.Held++
	}
}

// A QuotaResult is how one client fared. It counts the calls that began in the
// measured time, and the requests that arrived in it.
type QuotaResult struct {
	Succeeded  Fraction // calls, but for those of the one account
	Afterwards Fraction // calls that began later and succeeded
	Throttled  Fraction // requests
	Used       float64  // successful requests, as a share of the quota or else of the capacity
	Load       float64  // requests for each call
}

// RunQuota plays s against new instances of c.
func RunQuota(t *testing.T, s QuotaScenario, c HTTPClient) (r QuotaResult) {
	synctest.Test(t, func(*testing.T) {
		api := newQuotaServer(s)
		clients := make([]http.RoundTripper, max(s.Instances, 1))
		for i := range clients {
			clients[i] = c.New(api, s.Timeout)
		}
		var mu sync.Mutex
		var calls, requests float64
		random := rand.New(rand.NewPCG(s.Seed, 2))
		s.offer(func(began time.Duration) {
			mu.Lock()
			client := clients[random.IntN(len(clients))]
			call := &quotaCall{patient: s.Patient, overdrawn: s.measured(began) && random.Float64() < s.OneAccount}
			mu.Unlock()

			ok := call.send(client)

			mu.Lock()
			defer mu.Unlock()
			switch {
			case s.measured(began):
				calls, requests = calls+1, requests+float64(call.requests.Load())
				if !call.overdrawn {
					r.Succeeded.add(ok)
				}
			case began > quotaStart:
				r.Afterwards.add(ok)
			}
		})
		capacity := float64(s.Workers()) / s.Service.Seconds()
		r.Throttled, r.Load = api.throttled, requests/calls
		r.Used = api.served / cmp.Or(s.Quota, capacity) / s.measuredFor().Seconds()
	})
	return r
}

// offer makes the scenario's calls, and waits for them.
func (s QuotaScenario) offer(call func(began time.Duration)) {
	if s.Goroutines == 0 {
		offer(s.Seed, quotaLength, func(t time.Duration) float64 {
			if s.measured(t) {
				return s.Peak
			}
			return s.Usual
		}, call)
		return
	}
	born := time.Now()
	time.Sleep(quotaStart)
	var workers sync.WaitGroup
	for range s.Goroutines {
		workers.Go(func() {
			for time.Since(born) < quotaEnd {
				call(time.Since(born))
				time.Sleep(time.Millisecond) // or a client that refuses at once would stop the clock
			}
		})
	}
	workers.Wait()
}

func (c *quotaCall) send(client http.RoundTripper) (ok bool) {
	ctx, cancel := context.WithCancel(context.WithValue(context.Background(), quotaCallKey{}, c))
	defer cancel() // failsafe-go keeps a goroutine until the context ends.
	if c.patient {
		ctx = brace.Patient(ctx)
	}
	req, _ := http.NewRequestWithContext(ctx, http.MethodGet, "http://api.invalid/", nil) // the URL is constant
	resp, err := client.RoundTrip(req)
	if err != nil {
		return false
	}
	defer resp.Body.Close()
	return resp.StatusCode == http.StatusOK
}
