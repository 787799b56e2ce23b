package bracedebug

import (
	"cmp"
	"math/bits"
	"slices"

	"github.com/brace-go/brace"
)

// A member is one key of a group.
type member struct {
	brace.Member
	record
}

// Label is the breaker's state, unless that would hide the loss of calls.
func (m member) Label() string {
	if m.State == brace.StateClosed && m.failing {
		return "failing"
	}
	return m.State.String()
}

// listMembers lists those that match q, or with no query those in trouble. It keeps the
// worst maxListed as it goes, and so sorts no large group.
func (s *status) listMembers(g *brace.Group, records map[uint64]record, q query) {
	for state := range g.Members() {
		m := member{state, records[partID(state.Key)]}
		if m.persistent && m.State == brace.StateClosed {
			s.failingMembers++
		}
		wanted := m.State != brace.StateClosed || m.Forced || m.persistent
		if q.text != "" {
			wanted = q.matches(m.Key)
		}
		if wanted {
			s.listMember(m)
		}
	}
	for i := range s.Members {
		s.Members[i].Key = plain(s.Members[i].Key)
	}
}

func (s *status) listMember(m member) {
	if len(s.Members) == maxListed {
		s.MembersLeftOut++
		if worstMemberFirst(m, s.Members[maxListed-1]) > 0 {
			return
		}
		s.Members = s.Members[:maxListed-1]
	}
	i, _ := slices.BinarySearchFunc(s.Members, m, worstMemberFirst)
	s.Members = slices.Insert(s.Members, i, m)
}

// worstMemberFirst starts with the forced ones, which stay until someone acts. Then come those
// that keep losing calls, by the order of magnitude of their losses, and then the other open ones.
func worstMemberFirst(a, b member) int {
	rank := func(m member) int {
		switch {
		case m.Forced:
			return -bits.UintSize
		case m.persistent:
			return -bits.Len(uint(m.Lost))
		case m.State != brace.StateClosed:
			return 0
		default:
			return 1
		}
	}
	return cmp.Or(cmp.Compare(rank(a), rank(b)), cmp.Compare(a.Key, b.Key))
}
