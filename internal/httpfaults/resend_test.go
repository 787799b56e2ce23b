package httpfaults

import (
	"context"
	"net/http"
	"net/http/httptrace"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func TestRequestsDisownedByAGoAwayCostNothing(t *testing.T) {
	const calls = 60
	for name, r := range requests {
		if r.unsafe() && r.body == noBody {
			continue
		}
		for clientName, client := range braceClients {
			t.Run(name+"/"+clientName, func(t *testing.T) {
				o, dep := newOrigin(t, true), dependency(t, brace.Config{Timeout: ample, Retry: brace.RetryConfig{Disabled: true}})
				c := client(t, exceptWarming(dep))
				require.NoError(t, get.send(t.Context(), c, o.url))

				var written, done sync.WaitGroup
				var left atomic.Bool
				written.Add(calls)
				o.follow(func(s stage) fault {
					if s != atHeaders || left.Swap(true) {
						return none
					}
					written.Wait()
					return goesAway
				})
				for range calls {
					done.Go(func() { assert.NoError(t, r.send(onceWritten(t.Context(), written.Done), c, o.url)) })
				}
				done.Wait()
				assert.EqualValues(t, 1+calls, o.taken.Load())
				assert.EqualValues(t, 1+calls, dep.Stats().Attempts)
				assert.Zero(t, dep.Stats().Failures)
			})
		}
	}
}

func TestWriteThatIsResetWithProtocolErrorIsSentOnce(t *testing.T) {
	for name, r := range requests {
		if !r.unsafe() {
			continue
		}
		for _, f := range []fault{protocol, hints} {
			o := newOrigin(t, true)
			o.failOnce(atEnd, f)
			err := r.send(t.Context(), newClient(t, dependency(t, brace.Config{Timeout: ample})), o.url)
			assert.Error(t, err, "%s, %s", name, f)
			assert.False(t, brace.NotSent(err), "%s, %s", name, f)
			assert.EqualValues(t, 1, o.taken.Load(), "%s, %s", name, f)
		}
	}
}

func TestResendsWithinAnAttemptAreBounded(t *testing.T) {
	for name, c := range map[string]struct {
		request request
		fault   fault
		notSent bool
	}{
		"refused":           {post, refuses, true},
		"GOAWAY":            {keyedPost, goesAway, true},
		"reset, with a key": {requests["keyed empty POST"], protocol, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			var sends atomic.Int32
			o := newOrigin(t, true)
			o.follow(func(s stage) fault {
				if s != atEnd {
					return none
				}
				sends.Add(1)
				return c.fault
			})
			err := c.request.send(t.Context(), newClient(t, brace.NewTimeout(ample)), o.url)
			assert.NotErrorIs(t, err, brace.ErrTimeout)
			assert.Equal(t, c.notSent, brace.NotSent(err), err)
			assert.EqualValues(t, 11, sends.Load())
		})
	}
}

func TestKeyedWriteGetsPastAPoolOfResetConnections(t *testing.T) {
	for name, r := range requests {
		if r.unsafe() {
			continue
		}
		for clientName, client := range braceClients {
			o, c := newOrigin(t, false), client(t, dependency(t, brace.Config{Timeout: ample}))
			fillPool(t, o, c, 20)
			o.forget(resets)
			assert.NoError(t, r.send(t.Context(), c, o.url), "%s, %s", name, clientName)
		}
	}
}

func TestBurstOfKeyedWritesOnStaleConnectionsCostsNothing(t *testing.T) {
	const calls = 30
	var cases sync.WaitGroup
	for name, r := range requests {
		if r.keyHeader == "" {
			continue
		}
		o, dep := newOrigin(t, false), dependency(t, brace.Config{Timeout: ample})
		c := newClient(t, dep)
		fillPool(t, o, c, calls)
		o.forget(closes)
		cases.Go(func() {
			time.Sleep(1100 * time.Millisecond) // net/http measures how long a connection was idle
			if r.atMostOnce {
				assert.Error(t, r.send(t.Context(), c, o.url))
				assert.EqualValues(t, calls+1, o.taken.Load())
				return
			}
			var done sync.WaitGroup
			for range calls {
				done.Go(func() { assert.NoError(t, r.send(t.Context(), c, o.url), name) })
			}
			done.Wait()
			assert.EqualValues(t, 2*calls, dep.Stats().Attempts, name)
		})
	}
	cases.Wait()
}

// fillPool leaves c with n idle connections to o, or one on HTTP/2.
func fillPool(t *testing.T, o *origin, c *http.Client, n int) {
	if o.http2 {
		n = 1
	}
	var arrived atomic.Int32
	full := make(chan struct{})
	o.follow(func(s stage) fault {
		if s == atEnd {
			if int(arrived.Add(1)) == n {
				close(full)
			}
			<-full
		}
		return none
	})
	var done sync.WaitGroup
	for range n {
		done.Go(func() { assert.NoError(t, get.send(context.WithValue(t.Context(), warmingKey{}, true), c, o.url)) })
	}
	done.Wait()
}

func onceWritten(ctx context.Context, f func()) context.Context {
	return httptrace.WithClientTrace(ctx, &httptrace.ClientTrace{WroteHeaders: sync.OnceFunc(f)})
}
