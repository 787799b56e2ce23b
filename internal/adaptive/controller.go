package adaptive

import "math"

// Costs are in timeouts.
const (
	// Limiting starts at a cost above both of these.
	alarmCost   = 0.65
	alarmFactor = 1.2 // times the usual cost

	// It then steers for the greater of these.
	targetCost   = 0.7
	targetFactor = 1.05 // times the cost without a queue

	maxBaseGuess = 1.1
	hopelessCost = 1.6 // about half of the calls time out
	baseDecay    = 0.997

	alarmNoise = 1.5
	baseNoise  = 0.7
	quickNoise = 0.8

	gain        = 0.12
	backOffTo   = 0.7
	calmCohorts = 8
	memory      = 16

	minSample    = 16
	loadChange   = 1.2
	costChange   = 1.1
	risesToAlarm = 2
	spare = 1.0
	lossless = 0.0
	preMax = 2.5
	pooledBase = 0
	alarmAll = 0.0
)

// A controller turns the fate of cohorts into a limit.
type controller struct {
	limiting bool
	stalled  bool
	calm     uint8
	rises    uint8
	learned  uint8

	size  float64
	usual float64
	base  float64

	sample tally
	before point
}

type point struct{ load, cost float64 }

func (k *controller) limit() int {
	switch {
	case k.stalled:
		return 1
	case k.limiting:
		return int(math.Round(k.size))
	default:
		return 0
	}
}

func (k *controller) judge(c *cohort) {
	if k.limiting {
		k.steer(c)
	} else {
		k.watch(c)
	}
	if k.sample.add(c.tally); k.sample.calls >= minSample {
		k.compare(k.sample)
		k.sample = tally{}
	}
}

func (k *controller) watch(c *cohort) {
	calls, cost := float64(c.calls), c.cost()
	if k.learned == 0 {
		k.usual = min(cost, hopelessCost)
	}
	queueless := c.quick > 0 && float64(c.quick) >= calls/3-quickNoise*math.Sqrt(calls)
	if !queueless && cost > max(alarmCost*margin(alarmAll, c.calls), k.usual*alarmFactor*margin(alarmNoise, c.calls)) {
		k.engage(min(cost*margin(baseNoise, c.calls), maxBaseGuess))
	} else {
		k.learned = min(k.learned+1, memory)
		k.usual += (min(cost, hopelessCost) - k.usual) / float64(k.learned)
	}
	k.size = k.fit(c)
}

func (k *controller) steer(c *cohort) {
	if pooledBase == 0 {
		k.base = min(k.base, c.cost()*margin(baseNoise, c.calls))
	}
	room := k.room(c)
	if !c.steered {
		if room > 1/preMax {
			k.size = k.fit(c)
		}
		return
	}
	if room < 1 || c.refused && c.load() >= k.size*0.6 {
		k.size = max(k.size*math.Pow(min(max(room, 0.5), 2), gain), 1)
	}
	if room > 1 {
		k.size = max(k.size, c.load()*room)
	}
	if c.refused {
		k.base *= baseDecay
	}
	if c.refused || room < 1 {
		k.calm = 0
	} else if k.calm++; k.calm >= calmCohorts {
		k.usual = k.base
		k.lift()
	}
}

func (k *controller) room(c *cohort) float64 {
	target := targetCost
	if k.limiting {
		target = max(target, k.base*targetFactor)
	}
	if c.quick*2 >= c.calls {
		return max(target/c.cost(), 1.25)
	}
	return target / max(c.cost(), 1e-6)
}

func (k *controller) fit(c *cohort) float64 {
	f := c.load() * max(k.room(c), 0.5)
	if c.answered == c.calls {
		f += lossless * math.Sqrt(f)
	}
	return min(f+spare, 1e9)
}

func (k *controller) compare(s tally) {
	now, before := point{s.load(), s.cost()}, k.before
	k.base = min(k.base, now.cost*margin(baseNoise, s.calls))
	low, high := before, now
	if low.load > high.load {
		low, high = high, low
	}
	if before.load > 0 && high.load < low.load*loadChange {
		if max(now.cost, before.cost) > 1.3*min(now.cost, before.cost) {
			k.before, k.rises = now, 0
		}
		return
	}
	k.before = now
	switch queue := high.cost > low.cost*costChange; {
	case before.load == 0:
	case queue && now == high && s.answered == s.calls:
		if k.rises = min(k.rises+1, risesToAlarm); k.rises == risesToAlarm && !k.limiting {
			k.engage(now.cost)
		}
		return
	case !queue && k.limiting && low.cost < high.cost*1.3 && high.cost < hopelessCost:
		k.base = (low.cost + high.cost) / 2 * margin(baseNoise, s.calls)
		k.size = max(k.size, high.load+spare)
	}
	k.rises = 0
}

func (k *controller) backOff(c *cohort) {
	switch {
	case k.size == 0:
		k.size = c.load()
	case c.steered && k.limiting:
		k.size = max(k.size*backOffTo, 1)
	}
	if !k.limiting {
		k.engage(maxBaseGuess)
	}
	k.calm, k.sample, k.before = 0, tally{}, point{}
}

func (k *controller) engage(base float64) {
	k.limiting, k.base, k.calm, k.sample = true, base, 0, tally{}
}

func (k *controller) lift() { k.limiting, k.stalled = false, false }

func margin(noise float64, calls int32) float64 { return 1 + noise/math.Sqrt(float64(calls)) }
