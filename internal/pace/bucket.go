package pace

import (
	"math"
	"time"
)

// A Bucket is a token bucket. It keeps only the tokens that are missing, and is
// given its rate and size at each use, so those may change. The zero value is full.
type Bucket struct {
	missing float64
	asOf    time.Time
}

// Delay returns how long it is until the bucket has a token.
func (b *Bucket) Delay(now time.Time, perSecond, burst float64) time.Duration {
	short := b.missingAt(now, perSecond) + 1 - burst
	return seconds(max(short, 0) / perSecond)
}

// Take takes a token.
func (b *Bucket) Take(now time.Time, perSecond float64) {
	b.missing, b.asOf = b.missingAt(now, perSecond)+1, now
}

// Shrink forgives what is missing beyond a new, smaller size.
func (b *Bucket) Shrink(burst float64) { b.missing = min(b.missing, burst) }

func (b *Bucket) missingAt(now time.Time, perSecond float64) float64 {
	return max(b.missing-perSecond*now.Sub(b.asOf).Seconds(), 0)
}

// seconds has a cap, so that a tiny rate cannot overflow a Duration.
func seconds(s float64) time.Duration {
	const year = 365 * 24 * time.Hour
	return time.Duration(math.Round(min(s, year.Seconds()) * float64(time.Second)))
}
