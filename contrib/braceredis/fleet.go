package braceredis

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
)

// Fleet is a [brace.Fleet] in Redis: one instance's part in the shared breaker
// of one dependency. Set it as [brace.BreakerConfig.Fleet].
//
// One goroutine talks to Redis, a script at a time. Calls read what it last
// heard, and only the one that asks for the probe waits for it.
type Fleet struct {
	client   redis.UniversalClient
	cfg      FleetConfig
	keys     []string
	instance string
	view     atomic.Pointer[brace.FleetView] // stored with mu held

	wake    chan struct{}
	stop    context.CancelFunc
	running sync.WaitGroup

	mu     sync.Mutex
	last   fleetReply
	report *brace.FleetReport // not yet delivered
	claim  *fleetClaim        // wanted or held
	claims int64
	rested time.Time // the earliest for the next claim
}

// NewFleet joins the fleet through client, which it never closes. It waits up to
// cfg.Timeout for the fleet's state; if Redis is away, the breaker starts alone.
// It panics if client is nil or cfg is not valid.
func NewFleet(client redis.UniversalClient, cfg FleetConfig) *Fleet {
	if client == nil {
		panic(errors.New("braceredis: NewFleet's client is nil; want a go-redis client"))
	}
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	cfg = cfg.withDefaults()
	ctx, stop := context.WithCancel(context.Background())
	f := &Fleet{
		client:   client,
		cfg:      cfg,
		keys:     []string{cfg.key("state"), cfg.key("votes"), cfg.key("probe"), cfg.key("force")},
		instance: rand.Text(),
		wake:     make(chan struct{}, 1),
		stop:     stop,
	}
	ended := f.exchange()
	f.running.Go(func() { f.poll(ctx, ended) })
	return f
}

// Close leaves the fleet, taking back this instance's vote and probe. Its breaker
// carries on alone. Close returns when no goroutine is left: if Redis is frozen,
// that takes the client's ReadTimeout, unless it has ContextTimeoutEnabled.
func (f *Fleet) Close() {
	f.stop()
	f.running.Wait()
}

// View implements [brace.Fleet]. Its Err says whether Redis is out of reach.
func (f *Fleet) View() *brace.FleetView { return f.view.Load() }

// Report implements [brace.Fleet].
func (f *Fleet) Report(r brace.FleetReport) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.report = &r
	f.hurry()
}

// ForceOpen makes every instance refuse every call, until [Fleet.Reset] or
// [Fleet.ForceClosed]. Each obeys at its next poll.
func (f *Fleet) ForceOpen(ctx context.Context) error { return f.order(ctx, "open") }

// ForceClosed makes every instance admit every call, until [Fleet.Reset] or
// [Fleet.ForceOpen].
func (f *Fleet) ForceClosed(ctx context.Context) error { return f.order(ctx, "closed") }

// Reset ends the fleet's forcing, and closes every instance's breaker.
func (f *Fleet) Reset(ctx context.Context) error { return f.order(ctx, "reset") }

func (f *Fleet) order(ctx context.Context, order string) error {
	if err := f.client.Set(ctx, f.cfg.key("force"), order, 0).Err(); err != nil {
		return f.explain(err)
	}
	f.hurry()
	return nil
}

// hurry brings the next exchange forward, unless the last one failed.
func (f *Fleet) hurry() {
	if f.lost() {
		return
	}
	select {
	case f.wake <- struct{}{}:
	default:
	}
}

func (f *Fleet) lost() bool {
	view := f.view.Load()
	return view != nil && view.Err != nil
}

func (f *Fleet) explain(err error) error {
	return fmt.Errorf("braceredis: fleet %q: %w", f.cfg.Name, err)
}
