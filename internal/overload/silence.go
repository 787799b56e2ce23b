package overload

import "time"

const (
	stallCalls    = 6  // Fewer in a row are common enough when a few calls hang.
	runMargin     = 3  // times the longest recent run of timeouts
	runMemory     = 32 // answers
	silentRepeats = 2  // the retries that one call makes by default
)

// A silence is what has happened since the last answer. It counts first attempts,
// since one call with its retries may just be a bad request.
//
// A stall is found by a run-length test. While a shard hangs, timeouts come in runs
// between the answers, so only a run far longer than those shows a change.
type silence struct {
	since    time.Duration
	timeouts int // of calls that began in it
	repeats  int // admitted after the first of those
	run      int // timeouts, whenever their calls began
	chance   int // what earlier runs add to stallCalls: a peak, with exponential decay

	pending   int           // calls admitted since one last ended, up to stallCalls
	pendingAt time.Duration // when the last of those was
}

func (s *silence) admitted(now time.Duration, repeat bool) {
	switch {
	case repeat && s.timeouts > 0:
		s.repeats++
	case !repeat && s.pending < stallCalls:
		s.pending, s.pendingAt = s.pending+1, now
	}
}

// timedOut reports whether this is the timeout that makes the silence a stall.
func (s *silence) timedOut(t Ticket) bool {
	if t.repeat {
		return false
	}
	if s.run++; t.start < s.since {
		return false
	}
	s.timeouts++
	return s.timeouts == stallCalls+s.chance
}

// end starts the next silence. Timeouts before a slow answer were no shard's doing.
func (s *silence) end(now time.Duration, slow bool) {
	run := min(s.run, stallCalls+s.chance) // One stall must not hide the next.
	chance := max(runMargin*run, s.chance*(runMemory-1)/runMemory)
	if *s = (silence{since: now}); !slow {
		s.chance = chance
	}
}

// frozenFor returns how long several calls have been in flight with none ending.
func (s *silence) frozenFor(now time.Duration) time.Duration {
	if s.pending < stallCalls {
		return 0
	}
	return now - s.pendingAt
}

// holdsRepeats reports whether repeats would probably only add to a backlog.
func (s *silence) holdsRepeats() bool { return s.timeouts > 1 && s.repeats >= silentRepeats }
