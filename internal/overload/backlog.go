package overload

import "time"

const (
	shortWait = 4 // usual latencies

	// A backlog stands once demand has grown this many times, each time by a quarter
	// and by a few calls more than chance would add.
	standingGrowths = 3
	leastGrowth     = 10 // calls

	// A busy CPU can make a backlog stand for a moment, which must cost no call.
	shedAfter = 2 * time.Second
)

// A backlog tells a standing queue of waiting calls from one that will be served.
// A burst grows once and then drains, and a pool of workers that wait for their
// answers does not grow at all. Only calls that keep coming too fast make it grow on.
type backlog struct {
	emptyAt, waitedAt, checkedAt time.Duration

	record  int // the demand when it last grew
	growths int
	lasting bool // It has stood for shedAfter, or for a timeout.
}

func (b *backlog) standing() bool { return b.growths >= standingGrowths }

func (b *backlog) observe(now, interval, timeout time.Duration, inFlight, waiting int) {
	if waiting == 0 {
		if b.emptyAt = now; !b.lasting {
			b.checkedAt, b.record, b.growths = now, inFlight, 0
		}
		return
	}
	b.waitedAt = now
	b.lasting = b.lasting || b.standing() && now-b.emptyAt > min(shedAfter, timeout)
	if now-b.checkedAt < interval {
		return
	}
	b.checkedAt = now
	if demand := inFlight + waiting; demand >= b.record+b.record/4+leastGrowth {
		b.record, b.growths = demand, b.growths+1
	}
}
