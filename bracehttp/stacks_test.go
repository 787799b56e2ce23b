package bracehttp_test

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"math/rand/v2"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

var stackCount = flag.Int("stacks", 500, "how many random stacks of policies to try")

// A subtest's name is its seed, so -run repeats one stack. Goroutines that wake
// at the same instant may still take their turns in another order.
func TestWritesAreSafeUnderAnyStackOfPolicies(t *testing.T) {
	repeats := 0
	for seed := range uint64(*stackCount) {
		t.Run(fmt.Sprint(seed), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				trial := newStackTrial(t, seed)
				trial.run()
				trial.server.mu.Lock() // a timer wrote to it last
				defer trial.server.mu.Unlock()
				repeats += trial.checkArrivals()
				trial.checkNothingIsHeld()
				assert.LessOrEqual(t, trial.server.peak, trial.cap, "a cap was exceeded")
				if t.Failed() {
					t.Log(trial.name)
				}
			})
		})
	}
	assert.Positive(t, repeats, "no write was repeated, so the test proved nothing")
}

// A stackTrial is a client with random stacks in up to four places: around
// client.Do, in its transport, in a second transport under that one, and on a
// call of the Base's own.
type stackTrial struct {
	*stackMaker
	server *lossyServer
	around brace.Policy
	client *http.Client
	name   string
	cap    int
	nextID atomic.Int32
}

func newStackTrial(t *testing.T, seed uint64) *stackTrial {
	r := rand.New(rand.NewPCG(seed, 1))
	s := &stackTrial{
		stackMaker: &stackMaker{t: t, rand: r},
		server:     &lossyServer{rand: rand.New(rand.NewPCG(seed, 2)), arrivals: map[string][]arrival{}, open: map[*lossyBody]bool{}},
		around:     brace.Chain(),
		cap:        noCap,
	}
	use := func(where string, depth int, capsRequests bool) brace.Policy {
		made := s.stack(r.IntN(depth + 1))
		s.name += fmt.Sprintf("\n%s: %s", where, made.name)
		if capsRequests {
			s.cap = min(s.cap, made.cap)
		}
		return made.Policy
	}
	sometimes := func() bool { return r.IntN(4) == 0 }

	cfg := bracehttp.TransportConfig{Base: s.server}
	if sometimes() {
		side := &http.Client{Transport: bracehttp.NewTransport(use("the Base's own call", 1, false), cfg)}
		cfg.Base = roundTripFunc(func(req *http.Request) (*http.Response, error) {
			fetch(side, newRequest(req.Context(), http.MethodPost, "http://origin.test/token", nil, "Operation", s.newID("write")))
			return s.server.RoundTrip(req)
		})
	}
	if sometimes() {
		cfg.Base = bracehttp.NewTransport(use("inner transport", 1, true), cfg)
	}
	if sometimes() {
		cfg.Hedger = brace.NewHedger(brace.HedgerConfig{Delay: 20 * time.Millisecond, MaxHedges: 3})
		s.name += "\nhedged"
	}
	s.client = &http.Client{Transport: bracehttp.NewTransport(use("transport", 3, true), cfg)}
	if sometimes() {
		s.around = brace.Chain(use("around client.Do", 2, cfg.Hedger == nil)) // to it, all copies are one attempt
	}
	return s
}

// newID names an operation. Its kind is "read", "write" or "once", which is AtMostOnce.
func (s *stackTrial) newID(kind string) string { return fmt.Sprint(kind, s.nextID.Add(1)) }

// errSiblingRefused is what an errgroup cancels with when another call was never sent.
var errSiblingRefused = brace.Mark(errors.New("a sibling was refused"), brace.Verdict{Outcome: brace.Neutral, NotSent: true})

func (s *stackTrial) run() {
	var calls sync.WaitGroup
	for range 20 {
		// Most contexts never end, since that would free whatever had leaked.
		ctx, cancel := context.WithCancelCause(context.Background())
		kind := oneOf(s.rand, "read", "write", "write", "write", "once")
		id, header := s.newID(kind), []string(nil)
		switch s.rand.IntN(10) {
		case 0:
			ctx = brace.WithIdempotencyKey(ctx, "offered-"+id)
		case 1:
			header = []string{"Idempotency-Key", "header-" + id}
		case 2:
			ctx = brace.WithIdempotencyKey(ctx, " ")
		case 3:
			time.AfterFunc(time.Duration(s.rand.IntN(150))*time.Millisecond, func() { cancel(errSiblingRefused) })
		}
		if s.rand.IntN(3) == 0 {
			ctx = brace.WithTenant(brace.WithPriority(ctx, oneOf(s.rand, brace.PriorityLow, brace.PriorityCritical)), oneOf(s.rand, "a", "b"))
		}
		if s.rand.IntN(8) == 0 {
			ctx = brace.Patient(ctx)
		}
		s.t.Cleanup(func() { cancel(nil) })
		if kind == "once" {
			ctx = brace.AtMostOnce(ctx)
		}
		twoSteps := header == nil && s.rand.IntN(8) == 0
		calls.Go(func() { s.call(ctx, id, twoSteps, header) })
		time.Sleep(time.Duration(s.rand.IntN(80)) * time.Millisecond)
	}
	calls.Wait()
	time.Sleep(time.Millisecond) // far less than any timeout, which would free what had leaked
}

// call makes one operation. With twoSteps, a separate write follows it in the same fn.
func (s *stackTrial) call(ctx context.Context, id string, twoSteps bool, header []string) {
	send := func(ctx context.Context, id string) error {
		req := newRequest(ctx, http.MethodPost, "http://origin.test/capped", strings.NewReader("10"), append(header, "Operation", id)...)
		if strings.HasPrefix(id, "read") {
			req.Method = http.MethodGet
		}
		return fetch(s.client, req).failure
	}
	err := s.around.Do(ctx, func(ctx context.Context) error {
		err := send(ctx, id)
		if twoSteps {
			_ = send(ctx, s.newID("write"))
		}
		return err
	})
	if brace.NotSent(err) {
		assert.False(s.t, s.server.reachedBy(id), "%s arrived, but NotSent is true of: %v", id, err)
	}
}

// checkArrivals returns how often a write was repeated under its key.
func (s *stackTrial) checkArrivals() (repeats int) {
	owners := map[string]string{}
	for id, arrivals := range s.server.arrivals {
		story, once, ran := id+describeArrivals(arrivals), strings.HasPrefix(id, "once"), false
		for _, a := range arrivals {
			if a.key != "" && !strings.HasPrefix(a.key, "offered") { // a caller may offer one key to two steps
				assert.Contains(s.t, []string{"", id}, owners[a.key], "two operations share a key: %s", story)
				owners[a.key] = id
			}
			if strings.HasPrefix(id, "read") {
				continue // a second client.Do of a read is free to have a new key
			}
			assert.Equal(s.t, arrivals[0].key, a.key, "one operation has two keys: %s", story)
			if ran {
				repeats++
				assert.False(s.t, a.key == "" || once, "a write that is unsafe to repeat ran twice: %s", story)
			}
			ran = ran || a.fate != throttles && (a.fate != asksForRepeat || once)
		}
	}
	return repeats
}

func (s *stackTrial) checkNothingIsHeld() {
	assert.Empty(s.t, s.server.open, "a response's body was left open")
	for _, usage := range s.limits {
		assert.Zero(s.t, usage().InUse, "a permit is still held")
		assert.Zero(s.t, usage().Waiting, "a call is still queued")
	}
}
