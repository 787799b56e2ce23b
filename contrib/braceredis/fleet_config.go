package braceredis

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"
)

// FleetConfig configures a [Fleet]. Give every instance the same.
type FleetConfig struct {
	// Name stands for the dependency. Instances with the same Prefix and Name
	// share a breaker. Required.
	Name string `json:"name" yaml:"name"`
	// Prefix starts the name of every key. Default "brace:fleet:".
	Prefix string `json:"prefix" yaml:"prefix"`
	// Quorum is how many instances must open their own breakers to open
	// everyone's. Default 2.
	Quorum int `json:"quorum" yaml:"quorum"`
	// PollInterval is how often this instance asks Redis for news. Default 250 ms.
	PollInterval time.Duration `json:"poll_interval" yaml:"poll_interval"`
	// Timeout is how long Redis has to answer before the breaker carries on
	// alone. Default 500 ms.
	Timeout time.Duration `json:"timeout" yaml:"timeout"`
}

// Validate reports each field that is out of range.
func (c FleetConfig) Validate() error {
	var errs []error
	want := func(ok bool, field, value, allowed string) {
		if !ok {
			errs = append(errs, fmt.Errorf("braceredis: FleetConfig.%s is %s; want %s", field, value, allowed))
		}
	}
	const (
		noBraces = "no braces, which choose the Cluster slot"
		aTime    = "0 (the default), or 1ms to 1m"
	)
	inRange := func(d time.Duration) bool { return d == 0 || d >= time.Millisecond && d <= time.Minute }
	name := fmt.Sprintf("%q", c.Name)

	want(c.Name != "", "Name", "empty", "the dependency's name")
	want(c.Name == strings.TrimSpace(c.Name), "Name", name, "no space at either end")
	want(!strings.ContainsAny(c.Name, "{}"), "Name", name, noBraces)
	want(!strings.ContainsAny(c.Prefix, "{}"), "Prefix", fmt.Sprintf("%q", c.Prefix), noBraces)
	want(c.Quorum >= 0 && c.Quorum <= 1000, "Quorum", fmt.Sprint(c.Quorum), "0 (the default) to 1,000")
	want(inRange(c.PollInterval), "PollInterval", c.PollInterval.String(), aTime)
	want(inRange(c.Timeout), "Timeout", c.Timeout.String(), aTime)
	return errors.Join(errs...)
}

func (c FleetConfig) withDefaults() FleetConfig {
	c.Prefix = cmp.Or(c.Prefix, "brace:fleet:")
	c.Quorum = cmp.Or(c.Quorum, 2)
	c.PollInterval = cmp.Or(c.PollInterval, 250*time.Millisecond)
	c.Timeout = cmp.Or(c.Timeout, 500*time.Millisecond)
	return c
}

// key names one of the fleet's keys. The braces put them all in one Cluster slot.
func (c *FleetConfig) key(part string) string { return c.Prefix + "{" + c.Name + "}:" + part }
