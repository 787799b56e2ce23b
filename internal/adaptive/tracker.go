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

	idleTimeouts      = 4   // after so long without a call, the limit is out of date
	slowFailure       = 0.9 // of the timeout
	unansweredLatency = 1.3 // a guess, in timeouts
	stallRatio        = 16  // calls for each answer
)

// A cohort is the calls admitted at about the same time. Times are in timeouts.
type cohort struct {
	calls, pending, answered, quick int32

	loads float64       // the sum of the calls in flight at each admission
	spent float64       // by the answered calls
	last  time.Duration // its latest admission

	full   bool // a call met the limit while it was open
	behind bool // it queued behind a backlog for which the limit was already cut
}

func (c *cohort) load() float64 { return c.loads / float64(c.calls) }

// latency returns the mean, which is never 0.
func (c *cohort) latency() float64 {
	return max((c.spent+unansweredLatency*float64(c.calls-c.answered))/float64(c.calls), 1e-6)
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
		c.full = true
		return Ticket{}, false
	}
	if c.calls == 0 {
		t.openedAt, t.openingLoad = now, load
	}
	c.calls++
	c.loads += float64(load)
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
		c.answered++
		c.spent += took
		if t.control.quick(took) {
			c.quick++
		}
	case r == Abandoned, r == Failed && took < slowFailure:
		c.calls--
		c.loads -= float64(ticket.load)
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
		case c.answered > c.calls/stallRatio:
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
		later.behind = true
		if later.answered > 0 {
			t.control.stalled = false
		}
	}
}
