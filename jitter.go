package brace

import (
	"fmt"
	"strings"
	"time"

	"github.com/cenkalti/backoff/v4"

	"github.com/brace-go/brace/internal/random"
	"github.com/brace-go/brace/internal/validate"
)

// Jitter is a way to spread out retries, so that clients which failed together
// do not come back together. Below, v is min(limit, base * 2^n) for the n-th
// retry, from 0. As text a Jitter is "full", "decorrelated", "equal" or "none".
type Jitter uint8

// The kinds of jitter.
const (
	FullJitter         Jitter = iota // uniform in [0, v]
	DecorrelatedJitter               // uniform in [base, 3 * the last delay], up to limit
	EqualJitter                      // uniform in [v/2, v]
	NoJitter                         // v
)

func (j Jitter) String() string { return enumName(j, "full", "decorrelated", "equal", "none") }

func (j Jitter) validate(field string) error {
	return check.Want(j <= NoJitter, field, j, "full, decorrelated, equal or none")
}

// MarshalText implements [encoding.TextMarshaler].
func (j Jitter) MarshalText() ([]byte, error) { return []byte(j.String()), j.validate("Jitter") }

// UnmarshalText implements [encoding.TextUnmarshaler]. It takes any letter
// case, and also forms such as "FullJitter" and "no_jitter".
func (j *Jitter) UnmarshalText(text []byte) error {
	name := strings.Trim(strings.ToLower(string(text)), " \t\r\n\"'")
	switch strings.TrimRight(strings.TrimSuffix(name, "jitter"), " _-") {
	case "full", "":
		*j = FullJitter
	case "decorrelated":
		*j = DecorrelatedJitter
	case "equal":
		*j = EqualJitter
	case "none", "no":
		*j = NoJitter
	default:
		return fmt.Errorf("brace: Jitter is %q; want full, decorrelated, equal or none", text)
	}
	return nil
}

// BackOff returns j's endless series of delays, for one goroutine. It panics
// unless 0 < base <= limit.
func (j Jitter) BackOff(base, limit time.Duration) backoff.BackOff {
	validate.Must(j.validate("Jitter"))
	validate.Must(check.Want(base > 0 && base <= limit, "BackOff's base", base, "more than 0 and at most the limit"))
	return &delays{jitter: j, base: base, limit: limit, last: base}
}

type delays struct {
	jitter      Jitter
	base, limit time.Duration
	last        time.Duration // the next v, or for DecorrelatedJitter the last delay
}

func (d *delays) Reset() { d.last = d.base }

func (d *delays) NextBackOff() time.Duration {
	if d.jitter == DecorrelatedJitter {
		d.last = min(d.limit, random.Between(d.base, times(d.last, 3)))
		return d.last
	}
	v := d.last
	d.last = min(d.limit, times(v, 2))
	switch d.jitter {
	case FullJitter:
		return random.Between(0, v)
	case EqualJitter:
		return random.Between(v/2, v)
	default:
		return v
	}
}

// times multiplies without overflow.
func times(d time.Duration, n int) time.Duration {
	if d > forever/time.Duration(n) {
		return forever
	}
	return d * time.Duration(n)
}
