package bracedebug

import (
	"regexp"
	"slices"
	"strconv"

	"github.com/brace-go/brace"
)

// listEndpoints keeps the first maxListed, starting with the ejected ones.
func (s *status) listEndpoints(all []brace.EndpointStats) {
	for i, e := range all {
		all[i].Address = plain(endpointName(i, e.Address))
		if e.Ejected {
			s.ejected++
		}
	}
	inService := func(standby bool) bool {
		return slices.ContainsFunc(all, func(e brace.EndpointStats) bool { return e.Standby == standby && !e.Ejected })
	}
	s.onStandby = inService(true) && !inService(false)

	for _, ejected := range []bool{true, false} {
		for _, e := range all {
			if e.Ejected == ejected && len(s.Endpoints) < maxListed {
				s.Endpoints = append(s.Endpoints, e)
			}
		}
	}
	s.EndpointsLeftOut = len(all) - len(s.Endpoints)
}

// A token can be in an address's user, path or query, so only the host and port
// are shown, and only if the address leaves no doubt about which part they are.
var hostAndPort = regexp.MustCompile(`^(?:[\w+.:-]+://)?(?:[^@/?#\s]*@)?(?:tcp\()?((?:[\w.-]+|\[[\w:.%]+\])(?::\d{1,5})?)\)?(?:[/?][^@]*)?$`)

// endpointName starts with the endpoint's place in the config, since hosts may repeat.
func endpointName(index int, address string) string {
	name := "#" + strconv.Itoa(index+1)
	if match := hostAndPort.FindStringSubmatch(address); match != nil {
		name += " " + match[1]
	}
	return name
}

// endpointOf returns the name of the endpoint that e is about.
func (w *watcher) endpointOf(e brace.Event) string {
	if d, ok := w.registry.Dependency(e.Dependency); ok {
		if i := slices.IndexFunc(d.Endpoints(), func(s brace.EndpointStats) bool { return s.Address == e.Endpoint }); i >= 0 {
			return endpointName(i, e.Endpoint)
		}
	}
	return "an endpoint" // It has just been removed.
}
