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
// heard, and only the one that asks for the probe waits for it. An instance runs
// one script each PollInterval, and one more for a vote, a claim or a result,
// however many calls it serves. Its breaker acts on news, and tells its listeners
// and observers, at the next call, State or Stats. Breakers that share a Fleet
// count as one instance.
//
// An instance whose breaker opens casts a vote, which ends when it recovers, or
// one Window after its cool-down. A crashed instance's vote stays until then.
// The instance that completes the quorum, or whose probe fails, sets the
// cool-down for all.
//
// The probe is leased for the breaker's ProbeTimeout. A probe that is canceled,
// panics or is refused further in returns the lease. If the prober hangs or dies,
// the lease expires and a late result is void. A failed probe may be the prober's
// own fault, so the last Quorum - 1 instances whose probes failed give the others
// a head start: one more cool-down, or four polls if that is longer.
//
// If Redis goes back to a snapshot or a replica, the first running instance to
// reach it restores the latest decision. If Redis loses all its data, each
// instance reports the loss for one poll, and open breakers vote again. An
// instance that missed an opening just before Redis went away hears of it when
// Redis returns, and may refuse calls until the recovery is reported. A breaker
// that nobody calls or reads during a short loss reports no event for it.
//
// A breaker with ObserveOnly still votes and probes, so give its Fleet another
// Name to keep it from affecting the rest. A Disabled one ignores the fleet.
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
	known  *fleetDecision
	report *brace.FleetReport // not yet delivered
	claim  *fleetClaim        // wanted or held
	claims int64
	rested time.Time // the earliest for the next claim
}

// NewFleet joins the fleet through client, which it never closes. It waits up to
// cfg.Timeout for the fleet's state; if Redis is away, the breaker starts alone.
// The client must be allowed to run scripts, and to write under cfg.Prefix.
// NewFleet panics if client is nil or cfg is not valid.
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

// order stores the order and starts its round in one step, so that no copy of
// Redis's data has the one without the other. The request has no deadline, and
// so does nothing else.
func (f *Fleet) order(ctx context.Context, order string) error {
	f.mu.Lock()
	req := fleetRequest{Instance: f.instance, Quorum: f.cfg.Quorum, Order: order, Known: f.known}
	f.mu.Unlock()
	reply, err := f.send(ctx, req)
	if err != nil {
		return f.explain(err)
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.learn(reply)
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
