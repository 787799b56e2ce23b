package bracedebug

import (
	"cmp"
	"slices"
	"time"

	"github.com/brace-go/brace"
)

// maxListed bounds each list of members or endpoints.
const maxListed = 20

// A report is what both the page and the JSON show.
type report struct {
	Host         string    `json:"host"`
	At           time.Time `json:"at"`
	Key          string    `json:"key,omitempty"`     // that was searched for
	Matches      int       `json:"matches,omitempty"` // names, members and endpoints
	Reloads      []reload  `json:"reloads,omitempty"` // newest first
	Dependencies []status  `json:"dependencies"`      // worst first
}

// A status is about one dependency or group.
type status struct {
	Name     string          `json:"name"`
	Group    bool            `json:"group"`
	Health   health          `json:"health"`
	Why      []string        `json:"why,omitempty"`
	Incident *incidentReport `json:"incident,omitempty"`
	Reason   string          `json:"breaker_reason,omitempty"`
	Recent   recent          `json:"recent"`
	Stats    brace.Stats     `json:"stats"`
	Changes  changeLog       `json:"changes,omitempty"`

	Members        []member `json:"members,omitempty"` // In a search, those that match.
	MembersLeftOut int      `json:"members_left_out,omitempty"`

	Endpoints        []endpoint `json:"endpoints,omitempty"`
	EndpointsLeftOut int        `json:"endpoints_left_out,omitempty"`

	Found                 bool       `json:"found,omitempty"` // Name matches the search.
	FoundEndpoints        []endpoint `json:"found_endpoints,omitempty"`
	FoundEndpointsLeftOut int        `json:"found_endpoints_left_out,omitempty"`

	failingMembers, failingEndpoints int // that keep losing calls, and are still in use
	ejected, resting                 int
	onStandby                        bool
}

func (h *handler) report(key string) report {
	r := report{Host: h.host, Key: key, Reloads: h.reloads.all(), Dependencies: []status{}}
	q := newQuery(key)
	for _, name := range h.registry.Names() {
		s := h.status(name, q)
		if key != "" {
			r.Matches += s.matches()
		}
		r.Dependencies = append(r.Dependencies, s)
	}
	slices.SortStableFunc(r.Dependencies, func(a, b status) int {
		return cmp.Or(cmp.Compare(b.Health, a.Health), cmp.Compare(b.trouble(), a.trouble()))
	})
	r.At = time.Now().UTC()
	return r
}

// trouble orders rows of one health. It is coarse, so that they do not swap places at every refresh.
func (s status) trouble() int {
	tenthsLost := int(10 * s.Recent.lostShare())
	if s.Incident != nil {
		return tenthsLost + 1
	}
	return tenthsLost
}

func (h *handler) status(name string, q query) status {
	s := status{Name: name, Found: q.matches(name)}
	var m *memory // It is recalled after the breaker is read, which can add a change.
	if d, ok := h.registry.Dependency(name); ok {
		s.Stats = d.Stats()
		if b := d.Breaker(); b != nil {
			s.Reason = b.Reason()
		}
		m = h.recall(name, s.Stats)
		s.listEndpoints(d.Endpoints(), m, q)
	} else {
		g, _ := h.registry.Group(name) // A registry never loses a name.
		s.Group, s.Stats = true, g.Stats()
		m = h.recall(name, s.Stats)
		s.listMembers(g, m.parts, q)
	}
	s.Recent, s.Changes = m.recent, m.changes
	s.diagnose(m)
	s.reportIncident(m.now, m.major, m.minor)
	return s
}
