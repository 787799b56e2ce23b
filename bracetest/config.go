package bracetest

import (
	"errors"
	"fmt"
	"time"
)

// Config says which faults an [Injector] causes. The zero value causes none.
type Config struct {
	// ErrorRate is the share of attempts that fail without doing the work; 1 is
	// a dependency that is down. Default 0.
	ErrorRate float64 `json:"error_rate" yaml:"error_rate"`
	// Err is the error of those attempts. Default [ErrInjected].
	Err error `json:"-" yaml:"-"`
	// Status is their answer over HTTP; a transport returns Err instead, if that
	// is set. Default 503.
	Status int `json:"status" yaml:"status"`
	// LostReplyRate is the share of attempts that do the work, but whose answer
	// does not arrive. With ErrorRate it adds up to at most 1. Default 0.
	LostReplyRate float64 `json:"lost_reply_rate" yaml:"lost_reply_rate"`
	// Latency holds an attempt back this long, or until its context ends. Default 0.
	Latency time.Duration `json:"latency" yaml:"latency"`
	// LatencyRate is the share of attempts that are held back. Default 1.
	LatencyRate float64 `json:"latency_rate" yaml:"latency_rate"`
	// Seed picks the attempts: with one seed, the n-th attempt always meets the
	// same faults. Default 0, which is a seed like any other.
	Seed uint64 `json:"seed" yaml:"seed"`
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	return errors.Join(
		share("ErrorRate", c.ErrorRate),
		share("LostReplyRate", c.LostReplyRate),
		share("LatencyRate", c.LatencyRate),
		want(c.ErrorRate > 1 || c.ErrorRate+c.LostReplyRate <= 1, "LostReplyRate", c.LostReplyRate, "at most 1 minus ErrorRate"),
		want(c.Status == 0 || c.Status >= 400 && c.Status <= 599, "Status", c.Status, "0 (the default) or from 400 to 599"),
		want(c.Latency >= 0, "Latency", c.Latency, "0 (the default) or more"),
	)
}

func share(field string, value float64) error {
	return want(value >= 0 && value <= 1, field, value, "a share from 0 (the default) to 1")
}

func want[T any](ok bool, field string, value T, allowed string) error {
	if ok {
		return nil
	}
	return fmt.Errorf("bracetest: Config.%s is %v; want %s", field, value, allowed)
}
