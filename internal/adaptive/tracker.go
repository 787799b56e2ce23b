package adaptive

import "time"

const (
	cohortsPerTimeout = 6
	minCohort         = 6
	maxCohorts        = 8 // a power of two, so that their numbers can wrap

	// A cohort this large also closes once the load has grown by this factor,
	// which shows a queue building long before anything times out.
	surgeCohort = 30
	surgeGrowth = 1.5

	idleTimeouts = 4   // after so long without a call, the limit is out of date
	slowFailure  = 0.9 // of the timeout
)

// A tally sums up some calls. Times are in timeouts.
type tally struct {
	calls, answered int32
	loads           float64 // the calls in flight at each admission
	spent           float64 // a call without an answer counts as 1
}

func (t *tally) add(other tally) {
	t.calls += other.calls
	t.answered += other.answered
	t.loads += other.loads
	t.spent += other.spent
}

func (t *tally) load() float64 { return t.loads / float64(t.calls) }

// cost is the time in flight spent for each answer. It is the mean latency
// while all calls are answered, and soars as they begin to time out.
func (t *tally) cost() float64 { return t.spent / float64(t.answered) }

type cohort struct {
	tally
	last    time.Duration // its latest admission
	pending int32
	quick   int32 // answered in half the timeout
	refused bool  // a call was refused while it was open
	steered bool  // it opened under the limit, and so tells how the limit is doing
}

// A tracker sorts calls into cohorts, and hands the finished ones to its
// controller, oldest first. It takes the time as an argument, and has no lock.
type tracker struct {
	timeout time.Duration
	control controller

	cohorts        [maxCohorts]cohort
	oldest, newest uint32

	openedAt, admittedAt, askedAt time.Duration
	openingLoad                   int32
}

func (t *tracker) cohort(n uint32) *cohort { return &t.cohorts[n%maxCohorts] }
func (t *tracker) open() *cohort           { return t.cohort(t.newest) }

func (t *tracker) idle(now time.Duration) bool { return (now-t.askedAt)/idleTimeouts > t.timeout }

// admit decides on a call that would bring the number in flight to load.
func (t *tracker) admit(now time.Duration, load int32) (Ticket, bool) {
	t.closeIfDue(now, load)
	t.judgeFinished(now)
	if t.idle(now) {
		t.control.lift()
	}
	t.askedAt = now

	c := t.open()
	if limit := t.control.limit(); limit > 0 && int(load) > limit && now-t.admittedAt <= t.timeout {
		c.refused = true
		return Ticket{}, false
	}
	if c.calls == 0 {
		t.openedAt, t.openingLoad, c.steered = now, load, t.control.limiting
	}
	c.add(tally{calls: 1, loads: float64(load), spent: 1})
	c.pending++
	c.last, t.admittedAt = now, now
	return Ticket{start: now, cohort: t.newest, load: load}, true
}

func (t *tracker) finish(now time.Duration, ticket Ticket, r Result) {
	if r == Answered {
		t.control.stalled = false
	}
	if ticket.cohort-t.oldest > t.newest-t.oldest {
		return // already judged, as a timeout
	}
	c := t.cohort(ticket.cohort)
	c.pending--
	switch took := min(float64(now-ticket.start)/float64(t.timeout), 1); {
	case r == Answered:
		c.add(tally{answered: 1, spent: took - 1})
		if took < 0.5 {
			c.quick++
		}
	case r == Abandoned, r == Failed && took < slowFailure:
		c.add(tally{calls: -1, loads: -float64(ticket.load), spent: -1})
	}
}

func (t *tracker) closeIfDue(now time.Duration, load int32) {
	calls := t.open().calls
	old := calls >= minCohort && now-t.openedAt >= t.timeout/cohortsPerTimeout
	surging := calls >= surgeCohort && float64(load) > surgeGrowth*float64(t.openingLoad)
	if (old || surging) && t.newest-t.oldest < maxCohorts-1 {
		t.newest++
		*t.open() = cohort{}
	}
}

func (t *tracker) judgeFinished(now time.Duration) {
	for ; t.oldest != t.newest; t.oldest++ {
		switch c := t.cohort(t.oldest); {
		case c.pending > 0 && now-c.last < t.timeout:
			return
		case c.calls < minCohort: // too many were abandoned to tell anything
		case c.answered > c.calls/10:
			t.control.judge(c)
		default:
			t.judgeUnanswered(c)
		}
	}
}

func (t *tracker) judgeUnanswered(c *cohort) {
	t.control.backOff(c)
	t.control.stalled = true
	for n := t.newest; n != t.oldest; n-- {
		later := t.cohort(n)
		later.steered = false // it waits behind the same backlog: do not cut twice
		if later.answered > 0 {
			t.control.stalled = false
		}
	}
}
