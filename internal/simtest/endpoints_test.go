package simtest_test

import (
	"bytes"
	"context"
	"errors"
	"log/slog"
	"maps"
	"math/rand/v2"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

var abc = []string{"a", "b", "c"}

// replicas answer in 10 ms, except those that have been given another behaviour.
type replicas struct {
	mu   sync.Mutex
	sick map[string]callee
	got  map[string]int
}

func (r *replicas) set(behaviour callee, addresses ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.sick, r.got = map[string]callee{}, map[string]int{}
	for _, a := range addresses {
		r.sick[a] = behaviour
	}
}

func newReplicas(behaviour callee, sick ...string) *replicas {
	r := new(replicas)
	r.set(behaviour, sick...)
	return r
}

func (r *replicas) call(ctx context.Context) error {
	address := brace.Endpoint(ctx)
	r.mu.Lock()
	r.got[address]++
	behaviour := r.sick[address]
	r.mu.Unlock()
	if behaviour == nil {
		behaviour = taking(10*ms, nil)
	}
	return behaviour(ctx)
}

func (r *replicas) counts() map[string]int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.got)
}

// offer makes 500 calls a second for d, and returns how many failed.
func offer(d time.Duration, call func() error) int {
	var calls sync.WaitGroup
	var failed atomic.Int64
	for range d / (2 * ms) {
		calls.Go(func() {
			if call() != nil {
				failed.Add(1)
			}
		})
		time.Sleep(2 * ms)
	}
	calls.Wait()
	return int(failed.Load())
}

func (r *replicas) offer(ctx context.Context, d time.Duration, p brace.Policy) int {
	return offer(d, func() error { return read(ctx, p, r.call) })
}

func ejectedOf(d *brace.Dependency) (addresses []string) {
	for _, e := range d.Endpoints() {
		if e.Ejected {
			addresses = append(addresses, e.Address)
		}
	}
	return addresses
}

func TestBadEndpointsAreNamed(t *testing.T) {
	for want, cfg := range map[string]brace.Config{
		`Config.Endpoints[1] is ""; want an address`:                       {Endpoints: []string{"a", " "}},
		`Config.Endpoints[0] is "http://xxxxx"; want a base URL`:           {Endpoints: []string{"http://a:port"}},
		`Config.Endpoints[0] is "a:70000"; want a host`:                    {Endpoints: []string{"a:70000"}},
		`Config.Endpoints[0] is "https://xxxxx"`:                           {Endpoints: []string{"https://u:secret@"}},
		`[1] is "HTTP://A:80/"; want each address once, and it repeats En`: {Endpoints: []string{"http://a", "HTTP://A:80/"}},
		`Config.Standby[0] is "a"; want each address once`:                 {Endpoints: abc, Standby: []string{"a"}},
		`Config.Endpoints is empty; want at least one when Standby`:        {Standby: abc},
		`Config.Endpoints is 1001 long`:                                    {Endpoints: make([]string, 1000), Standby: []string{"a"}},
	} {
		cfg.Name = "payments"
		assert.ErrorContains(t, cfg.Validate(), want)
	}
	err := brace.GroupConfig{Member: brace.Config{Name: "hosts", Endpoints: abc}}.Validate()
	assert.ErrorContains(t, err, "GroupConfig.Member.Endpoints")
}

func TestEndpointIsTheAddressAsGivenAndPasswordsStayHidden(t *testing.T) {
	var log eventLog
	d := newDependency(t, brace.Config{Endpoints: []string{" postgres://u:secret@db/x "}, Observers: log.observers()})
	require.NoError(t, d.Do(t.Context(), func(ctx context.Context) error {
		assert.Equal(t, "postgres://u:secret@db/x", brace.Endpoint(ctx))
		return nil
	}))
	assert.Equal(t, "postgres://db", d.Endpoints()[0].Address)
	assert.Equal(t, "postgres://db", log.of(brace.EventAttempt)[0].Endpoint)
}

func TestAPasswordThatHasBeenChangedGoesToNoOtherEndpoint(t *testing.T) {
	d := newDependency(t, brace.Config{Endpoints: []string{"https://ann:old@a", "https://bob:2@b"}})
	require.NoError(t, d.Update(brace.Config{Endpoints: []string{"https://ann:new@a", "https://bob:2@b"}}))
	asked := &url.URL{Scheme: "https", User: url.UserPassword("ann", "old"), Host: "a"}
	for range 4 {
		require.NoError(t, d.Do(t.Context(), func(ctx context.Context) error {
			u, err := brace.EndpointURL(ctx, "GET", asked)
			assert.Contains(t, []string{"https://ann:new@a", "https://bob:2@b"}, u.String())
			return err
		}))
	}
}

func TestNestedCallsDoNotInheritTheEndpoint(t *testing.T) {
	d, plain := newDependency(t, brace.Config{Endpoints: abc}), newDependency(t, brace.Config{})
	assert.Nil(t, plain.Endpoints())
	for _, p := range []brace.Policy{d, brace.PolicyFunc(d.Do), brace.Chain(d, passThrough), brace.Chain(d, plain)} {
		require.NoError(t, p.Do(t.Context(), func(ctx context.Context) error {
			outer := brace.Endpoint(ctx)
			assert.Contains(t, abc, outer)
			defer func() { assert.Equal(t, outer, brace.Endpoint(ctx)) }()
			return plain.Do(ctx, func(ctx context.Context) error {
				assert.Empty(t, brace.Endpoint(ctx))
				return nil
			})
		}))
	}
}

func TestRetriesGoToOtherEndpointsUnderOneKey(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc, SendKeys: true})
		var visited []string
		keys := map[string]bool{}
		err := d.Do(t.Context(), func(ctx context.Context) error {
			key, _ := brace.IdempotencyKey(ctx)
			visited, keys[key] = append(visited, brace.Endpoint(ctx)), true
			return errBoom
		})
		assert.ErrorIs(t, err, brace.ErrRetriesExhausted)
		assert.ElementsMatch(t, abc, visited)
		assert.Len(t, keys, 1)
	})
}

func TestARetryOutsideTheDependencyAvoidsTheEndpointThatFailed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		for range 20 {
			d := newDependency(t, brace.Config{Endpoints: abc, Retry: brace.RetryConfig{Disabled: true}})
			p := brace.Chain(brace.NewRetry(brace.RetryConfig{MaxAttempts: 2}), d)
			assert.Zero(t, newReplicas(fail, "a").offer(t.Context(), 12*ms, p))
		}
	})
}

func TestOneSickEndpointSparesTheBudgetTheBreakerAndTheLimit(t *testing.T) {
	for name, sickness := range map[string]callee{
		"fails": fail, "hangs": hang, "throttles": returning(brace.Throttled(errBoom, 0)),
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				var log eventLog
				d := newDependency(t, brace.Config{
					Endpoints: abc[:2], Timeout: 200 * ms, Observers: log.observers(),
					Breaker: brace.BreakerConfig{FailureCount: 4}, RetryBudget: brace.BudgetConfig{Ratio: 1e-6, Reserve: 3},
				})
				r := newReplicas(sickness, "a")
				assert.Zero(t, r.offer(t.Context(), 5*time.Second, d))
				assert.Less(t, r.counts()["a"], 25)
				assert.Zero(t, d.Stats().StateChanges)
				assert.Zero(t, d.Stats().AdaptiveLimit.Limit)
				assert.Empty(t, log.of(brace.EventQueued))
				assert.Equal(t, []string{"a"}, ejectedOf(d))

				r.set(nil)
				r.offer(t.Context(), 12*time.Second, d)
				assert.Equal(t, []brace.Event{{Kind: brace.EventEndpointEjected, Dependency: "payments", Endpoint: "a"}}, log.of(brace.EventEndpointEjected))
				assert.Len(t, log.of(brace.EventEndpointRestored), 1)
				assert.Greater(t, r.counts()["a"], 500)
			})
		})
	}
}

func TestASickEndpointsErrorComesBackAsItWas(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var logged bytes.Buffer
		d := newDependency(t, brace.Config{
			Endpoints: abc, Retry: brace.RetryConfig{Disabled: true},
			Observers: []brace.Observer{brace.LogObserver(slog.New(slog.NewTextHandler(&logged, nil)))},
		})
		r := newReplicas(fail, "a")
		failed := offer(3*time.Second, func() error {
			err := d.Do(t.Context(), r.call)
			assert.True(t, err == nil || err == errBoom) //nolint:errorlint // Identity is the point.
			return err
		})
		assert.EqualValues(t, failed, d.Stats().Failures)
		assert.EqualValues(t, failed, d.Endpoints()[0].Failures)
		assert.Contains(t, logged.String(), `endpoint_ejected" dependency=payments endpoint=a`)
	})
}

func TestASickEndpointsPauseDoesNotBindTheOthers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc})
		r := newReplicas(returning(brace.RetryAfter(errBoom, time.Hour)), "a")
		assert.LessOrEqual(t, r.offer(t.Context(), 5*time.Second, d), 2)
	})
}

func TestTheBreakerOpensWhenEveryEndpointIsDown(t *testing.T) {
	for _, standby := range [][]string{nil, {"standby"}} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Endpoints: abc, Standby: standby})
			r := newReplicas(fail, "a", "b", "c", "standby")
			r.offer(t.Context(), 2*time.Second, d)
			assert.NotEqual(t, brace.StateClosed, d.Stats().State)
			assert.Empty(t, ejectedOf(d))

			r.set(fail, "standby")
			r.offer(t.Context(), 4*time.Second, d)
			assert.Zero(t, r.offer(t.Context(), time.Second, d))
		})
	}
}

func TestABadShardCostsTheOtherCallsNothing(t *testing.T) {
	for _, sickness := range []callee{fail, hang} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Endpoints: abc, Timeout: 200 * ms})
			r := newReplicas(nil)
			r.offer(t.Context(), time.Second, d)
			assert.Zero(t, offer(4*time.Second, func() error {
				if rand.Float64() > 0.6 {
					return d.Do(t.Context(), r.call)
				}
				_ = d.Do(t.Context(), func(ctx context.Context) error { brace.Endpoint(ctx); return sickness(ctx) })
				return nil
			}))
			assert.Less(t, float64(d.Stats().Attempts), 1.25*float64(d.Stats().Calls))
		})
	}
}

func TestReadsMoveToTheStandbyWhileWritesFail(t *testing.T) {
	keyed := func(ctx context.Context) context.Context { return brace.WithIdempotencyKey(ctx, "key") }
	for name, c := range map[string]struct {
		sickness callee
		write    func(context.Context) context.Context
		cfg      brace.Config
	}{
		"dead":                  {fail, keyed, brace.Config{}},
		"dead, with a 50% rule": {fail, brace.AtMostOnce, brace.Config{Breaker: brace.BreakerConfig{FailureRate: 0.5}}},
		"hanging":               {hang, brace.AtMostOnce, brace.Config{}},
		"hanging, with a cap":   {hang, keyed, brace.Config{Bulkhead: brace.BulkheadConfig{MaxConcurrent: 30}}},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				c.cfg.Endpoints, c.cfg.Standby, c.cfg.Timeout = abc, []string{"standby"}, 200*ms
				d, reads, writes := newDependency(t, c.cfg), newReplicas(nil), newReplicas(nil)
				both := func(length time.Duration) (failedReads, failedWrites int) {
					var writers sync.WaitGroup
					writers.Go(func() { failedWrites = writes.offer(c.write(t.Context()), length, d) })
					failedReads = reads.offer(t.Context(), length, d)
					writers.Wait()
					assert.Zero(t, writes.counts()["standby"])
					return failedReads, failedWrites
				}
				both(time.Second)
				assert.Zero(t, reads.counts()["standby"])

				reads.set(c.sickness, abc...)
				writes.set(c.sickness, abc...)
				if failedReads, _ := both(time.Second); c.cfg.Bulkhead.MaxConcurrent == 0 {
					assert.Zero(t, failedReads, "as the outage began")
				}
				failedReads, failedWrites := both(3 * time.Second)
				assert.Zero(t, failedReads)
				assert.Equal(t, 1500, failedWrites)
				assert.Equal(t, abc, ejectedOf(d))
				assert.Zero(t, d.Stats().StateChanges)

				reads.set(nil)
				writes.set(nil)
				failedReads, failedWrites = both(time.Second)
				assert.Zero(t, failedReads)
				assert.Less(t, failedWrites, 10)
				assert.Less(t, reads.counts()["standby"], 10)
			})
		})
	}
}

func TestAPatientWriteWaitsForTheEndpointsWhileReadsUseTheStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc, Standby: []string{"standby"}})
		r := newReplicas(fail, abc...)
		r.offer(t.Context(), time.Second, d)
		written := make(chan error, 1)
		go func() { written <- d.Do(brace.WithIdempotencyKey(brace.Patient(t.Context()), "key"), r.call) }()
		r.offer(t.Context(), 3*time.Second, d)
		assert.Empty(t, written)
		r.set(nil)
		assert.NoError(t, <-written)
	})
}

func TestAQuietClientOfManyEndpointsFindsTheStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		many := numbered(50)
		d := newDependency(t, brace.Config{Endpoints: many, Standby: []string{"standby"}})
		r := newReplicas(fail, many...)
		repeat(t.Context(), 100, reading(d), r.call)
		assert.LessOrEqual(t, d.Stats().Failures, uint64(3))
		assert.Zero(t, d.Stats().Refusals)
	})
}

func TestWritesBeyondOneForEachEndpointAreRefusedOnTheStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		target := &url.URL{Scheme: "http", Host: "a"}
		d := newDependency(t, brace.Config{Endpoints: abc[:1], Standby: []string{"standby"}})
		repeat(brace.AtMostOnce(t.Context()), 5, d, newReplicas(fail, "a").call)
		write := brace.AtMostOnce(within(t, time.Second))
		go func() { _ = d.Do(write, newReplicas(hang, "a").call) }()
		synctest.Wait()

		for _, err := range []error{
			d.Do(write, explode),
			read(t.Context(), d, func(ctx context.Context) error { _, err := brace.EndpointURL(ctx, "POST", target); return err }),
		} {
			assert.ErrorIs(t, err, brace.ErrBreakerOpen)
			assert.ErrorContains(t, err, "every endpoint is down")
			assert.True(t, brace.NotSent(err))
		}
		assert.NoError(t, read(write, d, func(ctx context.Context) error {
			u, err := brace.EndpointURL(ctx, "GET", target)
			assert.Equal(t, "http://standby", u.String())
			return err
		}))
		time.Sleep(time.Second)
	})
}

func TestAHedgeGoesToAnotherEndpointWhichAloneGetsTheCredit(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc[:2]})
		hedger, r := brace.NewHedger(brace.HedgerConfig{Delay: 20 * ms, Budget: unlimited()}), newReplicas(hang, "a")
		assert.Zero(t, offer(3*time.Second, func() error {
			took, err := timed(func() error {
				_, release, err := brace.Hedge(t.Context(), brace.PolicyFunc(d.Do), hedger, yielding(1, r.call), nil)
				release()
				return err
			})
			assert.LessOrEqual(t, took, 30*ms)
			return err
		}))
		assert.Equal(t, []string{"a"}, ejectedOf(d))
		assert.Less(t, r.counts()["a"], 30)
		assert.Zero(t, d.Endpoints()[0].InFlight+d.Endpoints()[1].InFlight)
	})
}

func TestAnEndpointWhoseResultsStallGetsFewCallsAndIsEjected(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var log eventLog
		d, r := newDependency(t, brace.Config{Endpoints: abc, Timeout: time.Second, Observers: log.observers()}), newReplicas(nil)
		offer(10*time.Second, func() error {
			attempt, release, err := brace.Open(t.Context(), d, func(ctx context.Context) (context.Context, error) { return ctx, r.call(ctx) })
			defer release()
			if brace.Endpoint(attempt) == "a" {
				brace.FailResult(attempt, hang(attempt))
			}
			return err
		})
		assert.Less(t, r.counts()["a"], 50)
		assert.NotEmpty(t, log.of(brace.EventEndpointEjected))
		assert.Zero(t, d.Endpoints()[0].InFlight)
	})
}

func TestAPanicLeavesNothingInFlightAtTheEndpoint(t *testing.T) {
	d, r := newDependency(t, brace.Config{Endpoints: abc[:1]}), newReplicas(explode, "a")
	assert.Panics(t, func() { _ = d.Do(t.Context(), r.call) })
	assert.Panics(t, func() {
		_, _, _ = brace.Hedge(t.Context(), d, brace.NewHedger(brace.HedgerConfig{}), yielding(1, r.call), nil)
	})
	assert.Equal(t, []brace.EndpointStats{{Address: "a", Attempts: 2}}, d.Endpoints())
}

func TestUpdateKeepsWhatWasLearnedOfTheEndpointsThatStay(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, r := newDependency(t, brace.Config{Endpoints: abc}), newReplicas(fail, "a")
		r.offer(t.Context(), 2*time.Second, d)
		before := d.Endpoints()
		require.Error(t, d.Update(brace.Config{Endpoints: []string{"d", "d"}}))
		require.NoError(t, d.Update(brace.Config{Endpoints: []string{"a", "b", "d"}}))
		assert.Equal(t, append(before[:2], brace.EndpointStats{Address: "d", Warming: true}), d.Endpoints())
		assert.Equal(t, []string{"a"}, ejectedOf(d))

		r.set(fail, "a")
		assert.Zero(t, r.offer(t.Context(), time.Second, d))
		assert.Zero(t, r.counts()["c"])
		assert.Positive(t, r.counts()["d"])

		require.NoError(t, d.Update(brace.Config{}))
		assert.Nil(t, d.Endpoints())
	})
}

func TestARetryUsesTheEndpointsThatAreCurrent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{})
		var visited []string
		_ = d.Do(t.Context(), func(ctx context.Context) error {
			visited = append(visited, brace.Endpoint(ctx))
			return errors.Join(errBoom, d.Update(brace.Config{Endpoints: []string{abc[len(visited)-1]}}))
		})
		assert.Equal(t, []string{"", "a", "b"}, visited)
	})
}

func TestEndpointsChangeUnderLoad(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, r := newDependency(t, brace.Config{Endpoints: abc}), newReplicas(nil)
		assert.Zero(t, offer(time.Second, func() error {
			first := rand.IntN(3)
			err := d.Update(brace.Config{Endpoints: abc[first:], Standby: abc[:first]})
			return errors.Join(err, d.Do(t.Context(), r.call))
		}))
		assert.Zero(t, r.counts()[""])
		for _, e := range d.Endpoints() {
			assert.Zero(t, e.InFlight)
			assert.EqualValues(t, r.counts()[e.Address], e.Attempts)
		}
	})
}

// onStandby returns a dependency whose only endpoint, a, has just been found to be down.
func onStandby(t *testing.T) *brace.Dependency {
	d := newDependency(t, brace.Config{Endpoints: abc[:1], Standby: []string{"standby"}})
	repeat(brace.AtMostOnce(t.Context()), 5, d, newReplicas(fail, "a").call)
	return d
}

func TestAnAttemptLeavesTheStandbyOnceItTurnsOutToBeAWrite(t *testing.T) {
	asking := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
		assert.Equal(t, "standby", brace.Endpoint(ctx))
		return fn(ctx)
	})
	for name, write := range map[string]func(context.Context) string{
		"a key":        func(ctx context.Context) string { return brace.Endpoint(brace.WithIdempotencyKey(ctx, "key")) },
		"at most once": func(ctx context.Context) string { return brace.Endpoint(brace.AtMostOnce(ctx)) },
		"a POST": func(ctx context.Context) string {
			u, err := brace.EndpointURL(ctx, "POST", &url.URL{Scheme: "http", Host: "a"})
			assert.NoError(t, err)
			return u.Host
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			d := onStandby(t)
			assert.NoError(t, read(t.Context(), brace.Chain(d, asking), func(ctx context.Context) error {
				assert.Equal(t, "a", write(ctx), name)
				return nil
			}))
			assert.Equal(t, brace.EndpointStats{Address: "standby", Standby: true}, d.Endpoints()[1], name)
		})
	}
}

func TestAKeyedGETStaysOnTheStandbyWhenItsEndpointIsLogged(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := onStandby(t)
		assert.NoError(t, read(brace.WithIdempotencyKey(t.Context(), "key"), d, func(ctx context.Context) error {
			_, err := brace.EndpointURL(ctx, "GET", &url.URL{Scheme: "http", Host: "a"})
			assert.Equal(t, "standby", brace.Endpoint(ctx))
			return err
		}))
		assert.Equal(t, abc[:1], ejectedOf(d))
	})
}

func TestAReadThatHasFailedAtEveryEndpointGoesOnToTheStandby(t *testing.T) {
	for _, endpoints := range [][]string{abc[:1], abc[:2]} {
		synctest.Test(t, func(t *testing.T) {
			d := newDependency(t, brace.Config{Endpoints: endpoints, Standby: []string{"standby"}})
			r := newReplicas(fail, abc...)
			for range 10 {
				assert.NoError(t, read(t.Context(), d, r.call), endpoints)
			}
		})
	}
}

func numbered(n int) (addresses []string) {
	for i := range n {
		addresses = append(addresses, strconv.Itoa(i))
	}
	return addresses
}

func TestTheAdaptiveLimitDoesNotKeepReadsFromTheStandbyWhenEndpointsHang(t *testing.T) {
	for _, n := range []int{1, 3, 8, 50} {
		t.Run("busy, "+strconv.Itoa(n), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, r := newDependency(t, brace.Config{Endpoints: numbered(n), Standby: []string{"standby"}, Timeout: time.Second}), newReplicas(nil)
				r.offer(t.Context(), 200*ms, d)
				r.set(hang, numbered(n)...)
				assert.LessOrEqual(t, r.offer(t.Context(), 2*time.Second, d), 5, "Only the first reads of 1,000 may fail.")
			})
		})
		t.Run("one call at a time, "+strconv.Itoa(n), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				d, r := newDependency(t, brace.Config{Endpoints: numbered(n), Standby: []string{"standby"}}), newReplicas(nil)
				repeat(t.Context(), 100, reading(d), r.call)
				r.set(hang, numbered(n)...)
				repeat(t.Context(), 200, reading(d), r.call)
				assert.GreaterOrEqual(t, r.counts()["standby"], 190)
				assert.Less(t, d.Stats().Timeouts, uint64(30), "Most calls make no probe.")
			})
		})
	}
}

func TestAStandbyThatIsNotInUseMakesNoRetryFree(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d := newDependency(t, brace.Config{Endpoints: abc, Standby: []string{"standby"}, Breaker: brace.BreakerConfig{Disabled: true}})
		var attempts atomic.Int64
		r := newReplicas(func(context.Context) error {
			if attempts.Add(1)%12 == 0 {
				return nil
			}
			return errBoom
		}, abc...)
		r.offer(t.Context(), 4*time.Second, d)
		before := d.Stats()
		r.offer(t.Context(), 4*time.Second, d)
		assert.Less(t, d.Stats().Retries-before.Retries, uint64(500), "of 2,000 calls")
	})
}

func TestADoNeverGoesToTheStandby(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, r := onStandby(t), newReplicas(fail, "a")
		for _, p := range []brace.Policy{d, brace.Chain(brace.PolicyFunc(d.Do))} {
			assert.Error(t, p.Do(t.Context(), r.call))
			assert.Error(t, p.Do(brace.Idempotent(t.Context()), r.call))
			assert.Zero(t, r.counts()["standby"])
			assert.NoError(t, read(t.Context(), p, newReplicas(fail, "a").call))
		}
	})
}

func TestAHedgeOverARetryInsideTheDependencyLeavesNothingInFlight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		d, fn := newDependency(t, brace.Config{Endpoints: abc}), scripted(fail, fail, succeed)
		_, release, err := brace.Hedge(t.Context(), brace.Chain(d, brace.NewRetry(brace.RetryConfig{})), hedgeAfter(time.Second),
			func(ctx context.Context) (string, error) { return brace.Endpoint(ctx), fn.run(ctx) }, nil)
		require.NoError(t, err)
		release()
		for _, e := range d.Endpoints() {
			assert.Zero(t, e.InFlight)
		}
	})
}

func TestAPolicysOwnCallStartsAfresh(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		tokens, fetched := newDependency(t, brace.Config{Name: "tokens"}), 0
		authorize := brace.PolicyFunc(func(ctx context.Context, fn callee) error {
			require.NoError(t, tokens.Do(ctx, func(ctx context.Context) error {
				fetched++
				assert.Empty(t, brace.Endpoint(ctx))
				assert.Equal(t, 1, brace.Attempt(ctx))
				assert.False(t, brace.IsIdempotent(ctx))
				return nil
			}))
			return fn(ctx)
		})
		_ = brace.Chain(newDependency(t, brace.Config{Endpoints: abc}), authorize).Do(brace.Idempotent(t.Context()), func(ctx context.Context) error {
			assert.Contains(t, abc, brace.Endpoint(ctx))
			assert.True(t, brace.IsIdempotent(ctx))
			return errBoom
		})
		assert.Equal(t, 3, fetched)
	})
}
