package worlds

import (
	"errors"
	"math"
	"slices"
	"time"
)

// A serverKind is what a server does when it has more requests than workers.
type serverKind int

const (
	queues    serverKind = iota // It serves them in order, even those whose caller has left.
	dropsWork                   // It serves them in order, and stops when a caller leaves.
	slowsDown                   // It serves them all at once, each more slowly, as if they shared CPUs.
	serverKinds
)

func (k serverKind) String() string {
	return [serverKinds]string{"queues", "drops abandoned work", "slows with each request"}[k]
}

const never time.Duration = math.MaxInt64 / 2

var errUnavailable = errors.New("unavailable")

// A server knows when it will answer a request as soon as that arrives. It has no lock.
type server struct {
	*World
	busyUntil []time.Duration // in order: for each worker, or for each request if it slows down
}

func newServer(w *World) *server {
	if w.server == slowsDown {
		return &server{World: w}
	}
	return &server{w, make([]time.Duration, w.workers)}
}

// answer returns how long c takes, and how it ends. Its caller waits until leaves.
func (s *server) answer(c call, now, leaves time.Duration) (time.Duration, error) {
	switch {
	case c.bad && s.badHangs:
		return never, nil
	case c.bad, slices.ContainsFunc(s.outages, func(o span) bool { return o.covers(now) }):
		return c.work / 4, errUnavailable
	case s.workers == 0:
		return c.work, nil
	case s.server == slowsDown:
		ended, _ := slices.BinarySearch(s.busyUntil, now+1)
		s.busyUntil = s.busyUntil[ended:]
		took := scale(s.workAt(c, now), max(float64(len(s.busyUntil)+1)/float64(s.workers), 1))
		s.occupy(min(now+took, leaves))
		return took, nil
	}
	begin := max(now, s.busyUntil[0])
	end := begin + s.workAt(c, begin)
	s.busyUntil = s.busyUntil[1:]
	if s.server == dropsWork {
		s.occupy(max(min(end, leaves), begin))
	} else {
		s.occupy(end)
	}
	return end - now, nil
}

func (s *server) workAt(c call, begin time.Duration) time.Duration {
	if s.slowed.covers(begin) {
		return scale(c.work, 1/s.speed)
	}
	return c.work
}

func (s *server) occupy(until time.Duration) {
	i, _ := slices.BinarySearch(s.busyUntil, until)
	s.busyUntil = slices.Insert(s.busyUntil, i, until)
}
