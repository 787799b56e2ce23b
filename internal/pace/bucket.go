package pace

import (
	"math"
	"time"
)

// A bucket is a token bucket. It keeps only the tokens that are missing, so its rate
// and size may change. One with no rate always has a token.
type bucket struct {
	perSecond, size float64

	missing float64
	asOf    time.Duration
}

// delay returns how long it is until the bucket has a token.
func (b *bucket) delay(now time.Duration) time.Duration { return b.delayBehind(now, 0) }

// delayBehind is delay for a call that has so many waiting before it.
func (b *bucket) delayBehind(now time.Duration, waiting int) time.Duration {
	if b.perSecond == 0 {
		return 0
	}
	return seconds(max(b.missingAt(now)+float64(waiting+1)-b.size, 0) / b.perSecond)
}

func (b *bucket) take(now time.Duration) {
	if b.perSecond > 0 {
		b.missing, b.asOf = b.missingAt(now)+1, now
	}
}

func (b *bucket) missingAt(now time.Duration) float64 {
	return max(min(b.missing, b.size)-b.perSecond*(now-b.asOf).Seconds(), 0)
}

// seconds has a cap, so that a tiny rate cannot overflow a Duration.
func seconds(s float64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(math.Round(min(s, year.Seconds()) * float64(time.Second)))
}
