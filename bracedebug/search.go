package bracedebug

import "strings"

// A query is what an operator searches for. The zero value matches nothing.
type query struct {
	text string // in lower case
	host string // of text, if that is an address
}

func newQuery(text string) query {
	text = strings.ToLower(text)
	return query{text, hostOf(text)}
}

func (q query) matches(name string) bool {
	return q.text != "" && strings.Contains(strings.ToLower(name), q.text)
}

// matchesHost also takes a whole URL, as it is pasted from a log or a config. It looks only at
// what the page shows, so that a search cannot be used to guess the rest of an address.
func (q query) matchesHost(host string) bool {
	return q.matches(host) || query{text: q.host}.matches(host)
}

// matches counts what the search has found in s.
func (s *status) matches() int {
	n := len(s.Members) + s.MembersLeftOut + len(s.FoundEndpoints) + s.FoundEndpointsLeftOut
	if s.Found {
		n++
	}
	return n
}
