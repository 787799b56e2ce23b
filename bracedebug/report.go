package bracedebug

import (
	"cmp"
	"slices"
	"strings"
	"time"

	"github.com/brace-go/brace"
)

// maxListed bounds the members and endpoints in one status.
const maxListed = 20

// A report is what both the page and the JSON show.
type report struct {
	Host         string    `json:"host"`
	At           time.Time `json:"at"`
	Key          string    `json:"key,omitempty"` // that members were searched for
	Dependencies []status  `json:"dependencies"`  // worst first
}

// A status is about one dependency or group.
type status struct {
	Name    string      `json:"name"`
	Group   bool        `json:"group"`
	Health  health      `json:"health"`
	Why     []string    `json:"why,omitempty"`
	Reason  string      `json:"breaker_reason,omitempty"`
	Recent  recent      `json:"recent"`
	Stats   brace.Stats `json:"stats"`
	Changes []change    `json:"changes,omitempty"`

	Members        []brace.Member `json:"members,omitempty"`
	MembersLeftOut int            `json:"members_left_out,omitempty"`

	Endpoints        []brace.EndpointStats `json:"endpoints,omitempty"` // Address is as endpointName gives it.
	EndpointsLeftOut int                   `json:"endpoints_left_out,omitempty"`
	ejected          int
	onStandby        bool
}

func (h *handler) report(key string) report {
	r := report{Host: h.host, Key: key, Dependencies: []status{}}
	for _, name := range h.registry.Names() {
		r.Dependencies = append(r.Dependencies, h.status(name, key))
	}
	slices.SortStableFunc(r.Dependencies, func(a, b status) int {
		return cmp.Or(cmp.Compare(b.Health, a.Health), cmp.Compare(b.tenthsLost(), a.tenthsLost()))
	})
	r.At = time.Now().UTC()
	return r
}

// tenthsLost is coarse, so that rows do not swap places at every refresh.
func (s status) tenthsLost() int { return int(10 * s.Recent.share(s.Recent.Failed+s.Recent.Refused)) }

func (h *handler) status(name, key string) status {
	s := status{Name: name}
	if d, ok := h.registry.Dependency(name); ok {
		s.Stats = d.Stats()
		s.listEndpoints(d.Endpoints())
		if b := d.Breaker(); b != nil {
			s.Reason = b.Reason()
		}
	} else if g, ok := h.registry.Group(name); ok {
		s.Group, s.Stats = true, g.Stats()
		s.listMembers(g, strings.ToLower(key))
	}
	s.Recent, s.Changes = h.recall(name)
	s.diagnose()
	return s
}

// listMembers keeps the first maxListed as it goes, and so sorts no large group.
func (s *status) listMembers(g *brace.Group, key string) {
	for m := range g.Members() {
		if key == "" && m.State == brace.StateClosed && !m.Forced || key != "" && !strings.Contains(strings.ToLower(m.Key), key) {
			continue
		}
		if len(s.Members) == maxListed {
			s.MembersLeftOut++
			if worstMemberFirst(m, s.Members[maxListed-1]) > 0 {
				continue
			}
			s.Members = s.Members[:maxListed-1]
		}
		i, _ := slices.BinarySearchFunc(s.Members, m, worstMemberFirst)
		s.Members = slices.Insert(s.Members, i, m)
	}
	for i := range s.Members {
		s.Members[i].Key = plain(s.Members[i].Key)
	}
}

// worstMemberFirst starts with the forced ones, which stay until someone acts.
func worstMemberFirst(a, b brace.Member) int {
	rank := func(m brace.Member) int {
		switch {
		case m.Forced:
			return 0
		case m.State != brace.StateClosed:
			return 1
		default:
			return 2
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Key, b.Key))
}
