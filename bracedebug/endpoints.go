package bracedebug

import (
	"strconv"
	"strings"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/internal/address"
)

// An endpoint is one replica.
type endpoint struct {
	brace.EndpointStats // Address is its place in the list, and its host.
	record
	State  string `json:"state"`                    // one of endpointStates
	Shared bool   `json:"shared_address,omitempty"` // The record is that of all with this address.
	host   string
}

// endpointStates has the worst first. An idle endpoint has had no success lately, which
// is as it should be for a standby.
var endpointStates = []string{"ejected", "failing", "resting", "warming", "idle", "ok", "standby"}

// listEndpoints keeps the worst maxListed, and as many that match q.
func (s *status) listEndpoints(all []brace.EndpointStats, m *memory, q query) {
	sharing := make(map[string]int, len(all))
	for _, stats := range all {
		sharing[stats.Address]++
	}
	// A success from before the trouble began says nothing of an endpoint now.
	okSince := m.now.Add(-recentSlots * slotLength)
	if m.major.confirmed && !m.major.recovering() && m.major.began.After(okSince) {
		okSince = m.major.began
	}

	byState := make(map[string][]endpoint)
	inService := make(map[bool]bool) // by whether they are the standby
	for i, stats := range all {
		e := judgeEndpoint(stats, m.parts[partID(stats.Address)], sharing[stats.Address], okSince)
		e.Address = strings.TrimSpace("#" + strconv.Itoa(i+1) + " " + e.host)
		byState[e.State] = append(byState[e.State], e)
		inService[e.Standby] = inService[e.Standby] || !e.Ejected
		if e.persistent && !e.Ejected {
			s.failingEndpoints++
		}
	}
	s.ejected, s.resting = len(byState["ejected"]), len(byState["resting"])
	s.onStandby = inService[true] && !inService[false]

	for _, state := range endpointStates {
		for _, e := range byState[state] {
			s.Endpoints, s.EndpointsLeftOut = listed(s.Endpoints, s.EndpointsLeftOut, e)
			if q.matchesHost(e.host) {
				s.FoundEndpoints, s.FoundEndpointsLeftOut = listed(s.FoundEndpoints, s.FoundEndpointsLeftOut, e)
			}
		}
	}
}

// listed adds e to list, or else to the count of those that are left out.
func listed(list []endpoint, leftOut int, e endpoint) ([]endpoint, int) {
	if len(list) == maxListed {
		return list, leftOut + 1
	}
	return append(list, e), leftOut
}

// judgeEndpoint takes the record of an address that so many endpoints share. Events do not
// tell those apart, so only their own counts can clear one of them.
func judgeEndpoint(stats brace.EndpointStats, r record, sharing int, okSince time.Time) endpoint {
	if sharing > 1 && 2*stats.Failures*uint64(sharing) < uint64(r.Lost) {
		r = record{succeededAt: r.succeededAt}
	}
	e := endpoint{EndpointStats: stats, record: r, Shared: sharing > 1, host: plain(hostOf(stats.Address))}
	switch {
	case e.Ejected:
		e.State = "ejected"
	case e.failing:
		e.State = "failing"
	case e.RestingFor > 0:
		e.State = "resting"
	case e.Warming:
		e.State = "warming"
	case e.succeededAt.After(okSince) && e.Attempts > e.Failures:
		e.State = "ok"
	case e.Standby:
		e.State = "standby"
	default:
		e.State = "idle"
	}
	return e
}

// hostOf returns the host and port of an address, or "" if they cannot be told from a secret.
func hostOf(text string) string {
	shown := address.Show(text)
	if _, host, ok := strings.Cut(shown, "://"); ok {
		shown = host
	}
	if shown == address.Hidden {
		return ""
	}
	return shown
}
