package brace

import (
	"cmp"
	"errors"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/quantile"
)

// AdaptiveTimeoutConfig configures a [Timeout] that follows the dependency's
// p99 latency.
type AdaptiveTimeoutConfig struct {
	// Floor is the shortest timeout. Required.
	Floor time.Duration `json:"floor" yaml:"floor"`
	// Ceiling is the longest timeout, and the one in force for the first 100
	// answers. Required, except in [New], where the default is Config.Timeout.
	Ceiling time.Duration `json:"ceiling" yaml:"ceiling"`
	// Multiplier times the p99 is the timeout; from 1.5 to 3. Default 2.
	Multiplier float64 `json:"multiplier" yaml:"multiplier"`
}

// Validate reports each field that is out of range.
func (c AdaptiveTimeoutConfig) Validate() error {
	return errors.Join(
		want(c.Floor > 0, "AdaptiveTimeoutConfig.Floor", c.Floor, "more than 0"),
		want(c.Ceiling > 0, "AdaptiveTimeoutConfig.Ceiling", c.Ceiling, "more than 0"),
		atMost("AdaptiveTimeoutConfig.Floor", c.Floor, "Ceiling", c.Ceiling),
		want(c.Multiplier == 0 || c.Multiplier >= 1.5 && c.Multiplier <= 3,
			"AdaptiveTimeoutConfig.Multiplier", c.Multiplier, "0 (the default) or from 1.5 to 3"),
	)
}

// NewAdaptiveTimeout returns a timeout that is a multiple of the p99 of about
// the last 2,000 answers. It panics if cfg is not valid.
func NewAdaptiveTimeout(cfg AdaptiveTimeoutConfig) *Timeout {
	must(cfg.Validate())
	cfg.Multiplier = cmp.Or(cfg.Multiplier, 2)
	return &Timeout{adaptive: &adaptiveTimeout{cfg: cfg, p99: quantile.New(0.99)}}
}

type adaptiveTimeout struct {
	cfg    AdaptiveTimeoutConfig
	p99    *quantile.Estimator
	streak atomic.Int64 // timeouts since the last answer
}

func (a *adaptiveTimeout) current() time.Duration {
	p99, ok := a.p99.Value()
	if scaled := float64(p99) * a.cfg.Multiplier; ok && scaled < float64(a.cfg.Ceiling) {
		return max(time.Duration(scaled), a.cfg.Floor)
	}
	return a.cfg.Ceiling
}

// answered is not told of quick failures, which would drag the timeout down.
func (a *adaptiveTimeout) answered(took time.Duration) {
	a.streak.Store(0)
	a.p99.Add(took, 1)
}

// timedOut counts the attempt as lasting its limit. Leaving it out would cut
// off the tail and ratchet the timeout down. Timeouts in a row weigh more, so
// that a breaker's few probes can lift the limit to a new, slower normal.
func (a *adaptiveTimeout) timedOut(limit time.Duration) {
	a.p99.Add(limit, 1<<min(a.streak.Add(1)-1, 5))
}
