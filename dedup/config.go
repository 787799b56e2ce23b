package dedup

import (
	"cmp"
	"context"
	"errors"
	"time"
)

const (
	// MaxKeyBytes is the length of the longest key.
	MaxKeyBytes = 255
	// DefaultMaxResultBytes is the default of [Config.MaxResultBytes].
	DefaultMaxResultBytes = 1 << 20
)

// Config configures a [Runner].
type Config struct {
	// TTL is how long a result is kept. After that the key runs again, so set it
	// above the longest that a client or queue goes on repeating. Default 24 hours.
	TTL time.Duration `json:"ttl" yaml:"ttl"`
	// Timeout is the deadline on the work's context, which is detached from the
	// caller's. Default 1 minute.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
	// Lease is how long after its last renewal an owner is presumed dead. It is
	// renewed three times a period. Default 15 seconds.
	Lease time.Duration `json:"lease" yaml:"lease"`
	// MaxWait is how long a repeat waits for a first request that is still
	// running. Default 1 second.
	MaxWait time.Duration `json:"max_wait" yaml:"max_wait"`
	// DisableWait makes such a repeat fail with [ErrConflict] at once.
	// Default: it waits for MaxWait.
	DisableWait bool `json:"disable_wait" yaml:"disable_wait"`
	// StoreTimeout bounds each step in the store. Default 3 seconds.
	StoreTimeout time.Duration `json:"store_timeout" yaml:"store_timeout"`
	// MaxResultBytes is the size of the largest result that is kept. Work with a
	// larger one is recorded as done without it. Default 1 MiB.
	MaxResultBytes int `json:"max_result_bytes" yaml:"max_result_bytes"`
	// TakeOver lets a repeat run the work again when the first owner panicked or
	// is presumed dead. That gives up at most once: set it only for work that
	// can resume safely. Default: such a repeat gets [ErrOutcomeUnknown].
	TakeOver bool `json:"take_over" yaml:"take_over"`
	// Observer is called once for each request, on its goroutine and with its
	// context. Default: no reports.
	Observer func(context.Context, Event) `json:"-" yaml:"-"`
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		storable("Config.TTL", c.TTL),
		notNegative("Config.Timeout", c.Timeout),
		storable("Config.Lease", c.Lease),
		notNegative("Config.MaxWait", c.MaxWait),
		notNegative("Config.StoreTimeout", c.StoreTimeout),
		notNegative("Config.MaxResultBytes", c.MaxResultBytes),
	)
}

func (c Config) withDefaults() Config {
	c.TTL = cmp.Or(c.TTL, 24*time.Hour)
	c.Timeout = cmp.Or(c.Timeout, time.Minute)
	c.Lease = cmp.Or(c.Lease, 15*time.Second)
	c.MaxWait = cmp.Or(c.MaxWait, time.Second)
	c.StoreTimeout = cmp.Or(c.StoreTimeout, 3*time.Second)
	c.MaxResultBytes = cmp.Or(c.MaxResultBytes, DefaultMaxResultBytes)
	if c.Observer == nil {
		c.Observer = func(context.Context, Event) {}
	}
	return c
}
