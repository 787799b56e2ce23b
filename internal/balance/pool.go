package balance

import (
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

const (
	// The time between an ejected endpoint's probes doubles from the one to the other.
	minEjection = time.Second
	maxEjection = 8 * time.Second

	// maxDraws bounds the search for a candidate that has not just failed.
	maxDraws = 4

	// sampleSize is how many endpoints speak for a large pool that answers nothing.
	// A quiet client's breaker would open before it had tried them all.
	sampleSize = 8
)

// A pool is a set of endpoints that can stand in for each other.
type pool struct {
	members         []*endpoint // in the user's order
	active, ejected []*endpoint
	failing         int // of the active
	inFlight        int
	picks, turn     int

	tally  tally // of the active
	streak streak

	lastPick, lastEnd, downSince time.Duration
	probeAt                      time.Duration // no ejected endpoint is due before this
}

func (p *pool) replace(now time.Duration, addresses []string, standby bool, known map[string]*endpoint) {
	someStay := slices.ContainsFunc(addresses, func(a string) bool { return known[a] != nil })
	p.members, p.inFlight = nil, 0
	for _, address := range addresses {
		e := known[address]
		if e == nil {
			e = &endpoint{address: address}
			if someStay {
				e.warmAt = now + slowStart
			}
		} else if e.standby != standby {
			e.episode, e.missedAt = episode{}, 0 // It was measured against the other pool.
		}
		e.pool, e.standby = p, standby
		p.members = append(p.members, e)
		p.inFlight += e.inFlight
	}
	p.regroup()
	if len(p.active) == 0 {
		for _, e := range p.members {
			e.ejected = false
		}
		p.regroup()
	}
}

// regroup rebuilds what follows from the members' states.
func (p *pool) regroup() {
	p.active, p.ejected, p.failing, p.probeAt = p.active[:0], p.ejected[:0], 0, 0
	for _, e := range p.members {
		if e.ejected {
			p.ejected = append(p.ejected, e)
			continue
		}
		p.active = append(p.active, e)
		if e.failing {
			p.failing++
		}
	}
}

func (p *pool) noneWell() bool { return p.failing == len(p.active) }

func (p *pool) down() bool {
	return p.failing >= min(len(p.active), sampleSize) && p.streak.significant()
}

// standsOut reports whether e's trouble is its own, and another endpoint is well.
func (p *pool) standsOut(e *endpoint) bool {
	return !p.noneWell() && (e.ejected || (len(p.active) > 1 && e.episode.suspect(p.tally)))
}

// forget starts afresh if the pool has been idle for memory, and reports whether it did.
func (p *pool) forget(now, memory time.Duration) bool {
	if p.inFlight > 0 || now-p.lastEnd < memory || p.tally == (tally{}) {
		return false
	}
	for _, e := range p.members {
		e.ejected, e.failing, e.misses, e.episode = false, false, 0, episode{}
	}
	p.tally, p.streak = tally{}, streak{}
	p.regroup()
	return true
}

// pick returns nil only if r allows no member, or skips them all.
func (p *pool) pick(now time.Duration, r Request, random *rand.Rand) *endpoint {
	if r.mayProbe() {
		if e := p.dueProbe(now, r, random); e != nil {
			return e
		}
	}
	for {
		if e := p.bestOfTwo(now, p.active, r, random); e != nil {
			return e
		}
		// An ejected endpoint may have recovered, which is likelier than that one
		// that is failing now will do better a second time.
		if p.noneWell() || (len(r.Tried) == 0 && r.skip == nil) {
			if e := p.bestOfTwo(now, p.ejected, r, random); e != nil {
				return e
			}
		}
		if len(r.Tried) == 0 {
			return nil
		}
		r.Tried = r.Tried[1:]
	}
}

func (p *pool) bestOfTwo(now time.Duration, from []*endpoint, r Request, random *rand.Rand) *endpoint {
	if len(from) == 0 {
		return nil
	}
	p.turn++
	a := draw(from, r, nil, p.turn)
	if a == nil {
		return nil
	}
	b := draw(from, r, a, random.IntN(len(from)))
	if b == nil {
		return a
	}
	// When many endpoints fail at once, both are often among them.
	for i := 0; i < maxDraws && a.recentMisses(now) > 0 && b.recentMisses(now) > 0; i++ {
		b = draw(from, r, a, random.IntN(len(from)))
	}
	if b.cost(now, a) < a.cost(now, b) {
		a, b = b, a
	}
	if r.Repeat && a.recentMisses(now) > 0 && b.recentMisses(now) == 0 {
		return b
	}
	if share := a.warmth(now) / b.warmth(now); share < 1 && b.recentMisses(now) == 0 && random.Float64() > share {
		return b
	}
	return a
}

// draw returns the first endpoint from start on that r permits, other than except, or nil.
func draw(from []*endpoint, r Request, except *endpoint, start int) *endpoint {
	for i := range from {
		if e := from[(start+i)%len(from)]; e != except && r.permits(e) {
			return e
		}
	}
	return nil
}

func (r Request) allows(e *endpoint) bool { return r.Allow == nil || r.Allow(e.address) }

func (r Request) permits(e *endpoint) bool {
	tried := slices.ContainsFunc(r.Tried, func(l Lease) bool { return l.endpoint == e })
	return !tried && r.allows(e) && (r.skip == nil || !r.skip(e))
}

// dueProbe returns an ejected endpoint whose time has come, or nil.
func (p *pool) dueProbe(now time.Duration, r Request, random *rand.Rand) (due *endpoint) {
	if now < p.probeAt {
		return nil
	}
	p.probeAt = math.MaxInt64
	noOther := p.noneWell() || (r.skip != nil && draw(p.active, r, nil, 0) == nil) // No turns pass while the others rest.
	for _, e := range p.ejected {
		if due == nil && now >= e.probeAt && (e.sitOutIsOver() || noOther) && r.permits(e) {
			due = e
			p.backOff(now, e, random)
		}
		p.probeAt = min(p.probeAt, e.probeAt)
	}
	return due
}

// backOff sets the time of e's next probe. The jitter keeps clients out of step.
func (p *pool) backOff(now time.Duration, e *endpoint, random *rand.Rand) {
	e.backoff, e.missedAt = min(max(2*e.backoff, minEjection), maxEjection), p.picks
	e.probeAt = now + e.backoff - time.Duration(random.Int64N(int64(e.backoff/4)))
}

func (p *pool) record(now time.Duration, l Lease, o Outcome, random *rand.Rand) {
	e := l.endpoint
	switch {
	case e.ejected:
		if l.probe && o.well() {
			p.restore(now, e)
		}
		return
	case o == Abandoned && ((e.latency == 0 && p.tally.hits == 0) || float64(now-l.start) <= e.latency):
		return // the caller left before an answer was due
	case !o.well() && l.start < e.wellAt:
		// It has answered a later attempt, so this timeout is old news. Such misses
		// come in clumps, and would make an outlier of whichever was busiest then.
		p.tally.add(false)
		return
	case o != Abandoned:
		p.noteHealth(now, e, o == Failed)
	}

	e.episode.add(o.well(), p.tally)
	p.tally.add(o.well())
	if o == Answered {
		e.misses = 0
	} else {
		e.misses, e.missedAt, e.shunnedUntil = e.misses+1, p.picks, now+max(now-l.start, minEjection)
	}
	if o.well() {
		e.wellAt = max(e.wellAt, l.start)
	} else if len(p.active) > 1 && !p.noneWell() && e.episode.outlier(p.tally) {
		p.eject(now, e, now-l.start, random)
	}
}

func (p *pool) noteHealth(now time.Duration, e *endpoint, failed bool) {
	wasDown := p.down()
	if failed {
		p.streak.fail()
	} else {
		p.streak.end()
	}
	switch {
	case failed && !e.failing:
		p.failing++
	case !failed && e.failing:
		p.failing--
	}
	e.failing = failed
	if p.down() && !wasDown {
		// In a rolling restart, those that were ejected earlier are back by now.
		p.downSince, p.probeAt = now, 0
		for _, e := range p.ejected {
			e.probeAt, e.backoff = 0, 0
		}
	}
}

func (p *pool) eject(now time.Duration, e *endpoint, took time.Duration, random *rand.Rand) {
	if now-e.warmAt > maxEjection {
		e.backoff = 0 // it is not flapping
	}
	e.ejected, e.backoff = true, max(e.backoff, took) // a probe that hangs costs more
	p.backOff(now, e, random)
	p.regroup()
}

func (p *pool) restore(now time.Duration, e *endpoint) {
	e.ejected, e.failing, e.misses, e.episode = false, false, 0, episode{}
	e.warmAt = now + slowStart
	p.streak.end()
	p.regroup()
}
