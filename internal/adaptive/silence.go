package adaptive

const (
	stallTimeouts = 3
	silentRepeats = 2 // the retries that one call makes by default
)

// A silence is what has happened since the dependency last answered, or failed quickly.
type silence struct {
	timeouts      int32 // of calls that no later one has overtaken
	firstAttempts int32 // among them
	repeats       int32 // admitted since the first of them
}

func (s *silence) timedOut(repeat bool) {
	s.timeouts++
	if !repeat {
		s.firstAttempts++
	}
}

func (s *silence) admitted(repeat bool) {
	if repeat && s.timeouts > 0 {
		s.repeats++
	}
}

// stalled is never true of one call alone, which may just be a bad request.
func (s *silence) stalled() bool { return s.timeouts >= stallTimeouts && s.firstAttempts > 1 }

// backlog returns how many calls the dependency probably still has to work
// through for callers who have left. One timeout alone may be chance.
func (s *silence) backlog() float64 { return float64(max(s.timeouts-1, 0)) }

// barsRepeats reports whether repeats would only add to a stall.
func (s *silence) barsRepeats() bool { return s.stalled() && s.repeats >= silentRepeats }
