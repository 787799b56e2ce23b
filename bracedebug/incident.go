package bracedebug

import (
	"fmt"
	"time"
)

// losses counts calls, and those of them that did not succeed.
type losses struct {
	Lost  int `json:"lost"`
	Calls int `json:"calls"`
}

func (l *losses) add(lost bool) {
	l.Calls++
	if lost {
		l.Lost++
	}
}

// retract takes back a success whose result has failed since.
func (l *losses) retract() { l.Calls = max(l.Calls-1, l.Lost) }

func (l losses) plus(m losses) losses { return losses{l.Lost + m.Lost, l.Calls + m.Calls} }
func (l losses) share() float64       { return float64(l.Lost) / float64(max(l.Calls, 1)) }

const (
	// An incident is over after quietTime, and enough calls for sparedCalls more to have been
	// lost at its rate. So a quiet client's incident does not end at each success.
	quietTime   = time.Minute
	sparedCalls = 10

	// While its label stands, an incident is called recovering only if so many times fewer are lost.
	clearlyBetter = 10

	// Fewer lost calls than this may well be chance.
	fewLosses = 3

	// An incident that is over is news for this long, and then only one of the changes.
	newsTime = time.Hour
)

// An incident is a stretch of calls of which more than some share were lost.
//
// Invariant: during is above that share and after is not, so a stray loss neither
// dates an incident earlier nor keeps it going.
type incident struct {
	began, last   time.Time // of its first and last lost calls
	during, after losses
	confirmed     bool // A whole minute's calls were above the share.
}

// An ending is a call or an attempt, as an incident sees it.
type ending struct {
	began, at   time.Time
	lost        bool
	minuteShare float64 // lost in the last minute, with this one; set only if it was lost
}

// add returns the confirmed incident that e has replaced, if there is one.
func (in *incident) add(e ending, share float64) (replaced incident) {
	if !e.lost {
		in.after.add(false)
		return replaced
	}
	if in.confirmed && in.over(e.at) {
		replaced, *in = *in, incident{}
	}
	if !in.confirmed && in.during.plus(in.after).share() <= share {
		*in = incident{began: e.began}
	}
	in.after.add(true)
	if in.after.share() > share {
		in.last, in.during, in.after = e.at, in.during.plus(in.after), losses{}
	}
	in.confirmed = in.confirmed || e.minuteShare > share
	return replaced
}

// incidents keeps one that is over until the next is confirmed, which a stray loss never is.
type incidents struct{ current, past incident }

// add returns the incident that is no longer the latest, if there is one.
func (is *incidents) add(e ending, share float64) (older incident) {
	if replaced := is.current.add(e, share); replaced.confirmed {
		is.past = replaced
	}
	if is.current.confirmed {
		older, is.past = is.past, incident{}
	}
	return older
}

// latest takes the losses that have just opened a breaker for an incident, however few.
func (is *incidents) latest(breakerRefuses bool) incident {
	in := is.current
	in.confirmed = in.confirmed || (breakerRefuses && in.during.Lost > 0 && in.after.Calls == 0)
	if in.confirmed {
		return in
	}
	return is.past
}

func (in *incident) recovering() bool {
	return float64(in.after.Calls)*in.during.share() >= sparedCalls
}

func (in *incident) over(now time.Time) bool { return now.Sub(in.last) >= quietTime && in.recovering() }

func (in *incident) cost() string {
	return fmt.Sprintf("losing %s of %s in %s", count(in.during.Lost), plural(in.during.Calls, "call"), span(in.last.Sub(in.began)))
}

func (in *incident) asChange() change {
	return change{At: in.last.UTC(), What: "stopped failing, after " + in.cost(), Times: 1}
}

// An incidentReport says since when calls have been lost, or that they no longer are.
type incidentReport struct {
	Health health    `json:"health"` // failing or degraded
	Began  time.Time `json:"began"`
	Ended  time.Time `json:"ended,omitzero"`
	losses
	Better bool   `json:"better"` // It has ended, or looks to be ending.
	What   string `json:"what"`
}

// reportIncident follows diagnose. It gives one headline at most, and lists a major incident
// that does not get it among the changes.
func (s *status) reportIncident(now time.Time, major, minor incident) {
	lingers := s.Recent.health() == degraded && minor.last.After(major.last)
	headline, level := major, failing
	if minor.confirmed && (!major.confirmed || minor.began.After(major.last) || lingers) {
		headline, level = minor, degraded
	}
	if !headline.confirmed {
		return
	}
	r := s.describeIncident(now, headline, level)
	// A recovery is no headline once it is old, or beside new trouble that is as bad.
	if r.Ended.IsZero() || (now.Sub(r.Ended) < newsTime && s.Health < level) {
		s.Incident = &r
	}
	if major.confirmed && (s.Incident == nil || level != failing) {
		s.Changes.insert(major.asChange())
	}
}

func (s *status) describeIncident(now time.Time, in incident, level health) incidentReport {
	r := incidentReport{Health: level, Began: in.began.UTC(), losses: in.during}
	word, sinceLast := map[health]string{failing: "Failing", degraded: "Degraded"}[level], now.Sub(in.last)
	switch {
	case s.Recent.health() < level && in.after.Calls > in.after.Lost:
		r.Ended, r.Better = in.last.UTC(), true
		r.What = fmt.Sprintf("Recovered at %s, %s ago, after %s.", clock(in.last), span(sinceLast), in.cost())
		if !in.recovering() { // A quiet client's few successes may be luck.
			r.What = fmt.Sprintf("May have recovered: %s succeeded since %s, after %s.", plural(in.after.Calls-in.after.Lost, "call"), clock(in.last), in.cost())
		}
	case s.Recent.health() == idle:
		r.What = fmt.Sprintf("%s from %s until its latest call, %s ago.", word, clock(in.began), span(sinceLast))
	case in.recovering() && sinceLast >= slotLength && in.after.share() <= in.during.share()/clearlyBetter:
		r.Better = true
		r.What = fmt.Sprintf("Recovering: %s of calls have succeeded for %s. It was %v from %s.",
			percent(1-in.after.share()), span(sinceLast), level, clock(in.began))
	default:
		r.What = fmt.Sprintf("%s since %s, for %s.", word, clock(in.began), span(now.Sub(in.began)))
	}
	return r
}
