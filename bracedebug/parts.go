package bracedebug

import (
	"hash/maphash"
	"time"
)

const (
	maxParts = 1024
	// A full table forgets the best off of this many parts, which are drawn at random.
	evictionDraws = 8
	// With fewer calls than this in a minute, a part is judged by its whole incident. One that
	// has lost as many in a row is failing, whatever came before.
	fewCalls = 10
)

// parts is the recent past of a dependency's endpoints or of a group's members. It has
// only a hash of each address or key, which may be of any length.
type parts map[uint64]*part

var partSeed = maphash.MakeSeed()

func partID(name string) uint64 { return maphash.String(partSeed, name) }

type part struct {
	window      [recentSlots]slot[losses]
	incident    incident
	succeededAt time.Time
	lostSince   int // calls, since succeededAt
}

// get returns the named part, and adds it if it is new.
func (ps parts) get(name string, now moment) *part {
	id := partID(name)
	if ps[id] == nil {
		if len(ps) == maxParts {
			ps.evict(now)
		}
		ps[id] = new(part)
	}
	return ps[id]
}

func (ps parts) evict(now moment) {
	var best uint64
	var fewest, draws int
	for id, p := range ps {
		lost := p.minute(now).Lost
		if draws == 0 || lost < fewest || (lost == fewest && p.succeededAt.Before(ps[best].succeededAt)) {
			best, fewest = id, lost
		}
		draws++
		if draws == evictionDraws {
			break
		}
	}
	delete(ps, best)
}

func (p *part) add(now moment, took time.Duration, lost bool) {
	at(p.window[:], now.slot).add(lost)
	e := ending{began: now.Add(-took), at: now.Time, lost: lost}
	if lost {
		e.minuteShare = p.minute(now).share()
		p.lostSince++
	} else {
		p.succeededAt, p.lostSince = now.Time, 0
	}
	p.incident.add(e, failingShare)
}

// failLate turns the latest success into a loss.
func (p *part) failLate(now moment) {
	for n := now.slot; n >= max(now.slot-recentSlots+1, 0); n-- {
		if l := at(p.window[:], n); l.Calls > l.Lost {
			l.retract()
			break
		}
	}
	p.incident.after.retract()
	p.add(now, 0, true)
}

func (p *part) minute(now moment) (sum losses) {
	for _, s := range p.window {
		if now.slot-s.number < recentSlots {
			sum = sum.plus(s.counts)
		}
	}
	return sum
}

// A record is how a part has fared lately. Its zero value is that of an unknown one.
type record struct {
	losses
	Since time.Time `json:"failing_since,omitzero"`

	failing     bool
	persistent  bool // It is failing, and has lost more calls than chance explains.
	succeededAt time.Time
}

func (ps parts) records(now moment) map[uint64]record {
	all := make(map[uint64]record, len(ps))
	for id, p := range ps {
		all[id] = p.record(now)
	}
	return all
}

func (p *part) record(now moment) record {
	in := &p.incident
	r := record{losses: p.minute(now), succeededAt: p.succeededAt}
	if r.Calls < fewCalls && !in.over(now.Time) && now.Sub(in.last) < chartSlots*slotLength {
		r.losses = in.during.plus(in.after)
	}
	if r.share() > failingShare || (r.Lost > 0 && p.lostSince >= fewCalls) {
		r.persistent = in.during.Lost >= fewLosses
		r.failing = r.persistent || p.lostSince > 0
	}
	if r.failing {
		r.Since = in.began.UTC()
	}
	return r
}
