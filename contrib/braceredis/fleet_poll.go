package braceredis

import (
	"context"
	"errors"
	"time"

	"github.com/brace-go/brace"
)

var (
	errFleetClosed    = errors.New("closed")
	errFleetForgotten = errors.New("the state in Redis is gone")
)

// poll runs the exchanges that follow the first, until ctx ends. It lets each
// command end before the next, so a frozen Redis ties up one connection.
func (f *Fleet) poll(ctx context.Context, ended <-chan struct{}) {
	for ctx.Err() == nil {
		<-ended
		select {
		case <-time.After(f.cfg.PollInterval):
		case <-f.wake:
		case <-ctx.Done():
			continue
		}
		ended = f.exchange()
	}
	<-ended
	if f.prepareToLeave() {
		<-f.exchange()
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.lose(errFleetClosed)
}

// prepareToLeave reports whether a last exchange is worth trying.
func (f *Fleet) prepareToLeave() bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.dropClaim()
	if !f.last.open {
		f.report = &brace.FleetReport{Round: f.last.round, State: brace.StateClosed, Since: time.Now()}
	}
	return !f.lost()
}

// exchange tells Redis what this instance has to say, and takes in the answer.
// It returns within the timeout. The command may end later, because by default
// go-redis ignores a context while it reads.
func (f *Fleet) exchange() (ended <-chan struct{}) {
	ctx, cancel := context.WithTimeout(context.Background(), f.cfg.Timeout)
	defer cancel()
	req, report := f.request()

	var reply fleetReply
	var err error
	done := make(chan struct{})
	f.running.Go(func() {
		defer close(done)
		reply, err = f.send(ctx, req)
	})
	select {
	case <-done:
		f.receive(req, report, reply, err)
	case <-ctx.Done():
		f.receive(req, report, fleetReply{}, ctx.Err())
	}
	return done
}

// request returns the next request, and the report in it.
func (f *Fleet) request() (fleetRequest, *brace.FleetReport) {
	f.mu.Lock()
	defer f.mu.Unlock()
	req := fleetRequest{
		Instance:  f.instance,
		Quorum:    f.cfg.Quorum,
		HeadStart: (4 * f.cfg.PollInterval).Milliseconds(),
		Deadline:  f.last.toRedis(time.Now().Add(f.cfg.Timeout)),
		Claims:    f.claims,
		Known:     f.known,
	}
	req.Holds, req.Claim = f.standingClaim()
	if r := f.report; r != nil {
		req.Report = &fleetResult{
			Round:   r.Round,
			State:   r.State,
			Age:     time.Since(r.Since).Milliseconds(),
			OpenFor: r.OpenFor.Milliseconds(),
			Window:  r.Window.Milliseconds(),
		}
	}
	return req, f.report
}

func (f *Fleet) receive(req fleetRequest, report *brace.FleetReport, reply fleetReply, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if err != nil {
		f.lose(err)
		return
	}
	before := f.last
	f.last = reply
	f.learn(reply)
	if reply.timely && f.report == report {
		f.report = nil
	}

	switch {
	case before.born != 0 && before.born != reply.born && !f.lost():
		f.lose(errFleetForgotten) // for one interval, so that the breaker says so
	case f.lost(), reply.round != before.round:
		f.view.Store(reply.view())
	}
	f.answerClaim(req, reply)
}

// learn keeps the decision in reply, unless a later one was heard first: the
// reply to an order can overtake a poll's. f.mu must be held.
func (f *Fleet) learn(reply fleetReply) {
	if f.known == nil || f.known.Born != reply.born || f.known.Round <= reply.round {
		f.known = reply.decision()
	}
}

// lose leaves the breaker to carry on alone. f.mu must be held.
func (f *Fleet) lose(cause error) {
	f.view.Store(&brace.FleetView{Err: f.explain(cause)})
	if c := f.claim; c != nil && c.waiting() {
		f.claim = nil
		c.answer(true)
	}
}
