package balance

import (
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/lru"
)

const (
	maxRests = 4096 // The one that was looked at longest ago makes room.
	maxRest  = 24 * time.Hour
	// While every endpoint rests and the standby has the reads, one goes to them in this time.
	restingSampleGap = 30 * time.Second
)

// rests says until when each endpoint has asked each quota's calls to stay away.
type rests struct {
	until lru.List[rest, time.Duration]
	last  atomic.Int64
}

type rest struct {
	endpoint *endpoint
	quota    uint64
}

func (rs *rests) any(now time.Duration) bool { return int64(now) < rs.last.Load() }

func (rs *rests) left(now time.Duration, e *endpoint, quota uint64) time.Duration {
	until, _ := rs.until.Get(rest{e, quota})
	return max(until-now, 0)
}

// end takes in an answer, which ends a rest that began before its attempt did.
func (rs *rests) end(l Lease) {
	if e := l.endpoint; l.start >= e.restSince && rs.left(l.start, e, l.quota) > 0 {
		rs.until.Delete(rest{e, l.quota})
		e.restUntil = 0
	}
}

// soonest returns the endpoint that r allows whose rest ends first, or nil.
func (rs *rests) soonest(now time.Duration, from []*endpoint, r Request) (first *endpoint, left time.Duration) {
	for _, e := range from {
		d := rs.left(now, e, r.Quota)
		well := !e.ejected || d > 0 // One that has asked for a pause is up.
		if well && r.allows(e) && (first == nil || d < left) {
			first, left = e, d
		}
	}
	return first, left
}

// Resting reports whether any endpoint may be resting. It takes no lock.
func (b *Balancer) Resting(now time.Duration) bool { return b.rests.any(now) }

// Rest is Done for a throttled attempt whose endpoint has asked for a pause. It returns
// how long it is until some endpoint can take a retry, which r describes.
func (b *Balancer) Rest(now time.Duration, l Lease, pause time.Duration, r Request) time.Duration {
	b.mu.Lock()
	defer b.mu.Unlock()
	e, rs, until := l.endpoint, &b.rests, now+min(pause, maxRest)
	e.end(now, now-l.start, Throttled)
	e.restSince, e.restUntil = now, max(e.restUntil, until)
	rs.last.Store(max(rs.last.Load(), int64(until)))
	rs.until.Put(rest{e, r.Quota}, until)
	if rs.until.Len() > maxRests {
		oldest, _ := rs.until.Oldest()
		rs.until.Delete(oldest)
	}
	if other, left := rs.soonest(now, b.primary.members, r); other != nil {
		pause = left
	}
	if other, left := rs.soonest(now, b.standby.members, r); other != nil && r.Standby && b.standbyWell() {
		pause = min(pause, left)
	}
	return pause
}
