package brace

import (
	"strconv"
	"strings"
)

// State is where a [Breaker] stands.
type State uint8

// The states. Their numbers are fixed.
const (
	StateClosed   State = iota // calls pass, and are counted
	StateOpen                  // calls are refused
	StateHalfOpen              // probes pass, and decide what comes next
)

func (s State) String() string { return enumName(s, "closed", "open", "half-open") }

// MarshalText implements [encoding.TextMarshaler].
func (s State) MarshalText() ([]byte, error) { return []byte(s.String()), nil }

// UnmarshalText implements [encoding.TextUnmarshaler], for reading [Stats] back.
func (s *State) UnmarshalText(text []byte) error {
	for state := range StateHalfOpen + 1 {
		if strings.EqualFold(string(text), state.String()) {
			*s = state
			return nil
		}
	}
	return want(false, "State", strconv.Quote(string(text)), "closed, open or half-open")
}
