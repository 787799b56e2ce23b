package brace

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/address"
	"github.com/brace-go/brace/internal/balance"
	"github.com/brace-go/brace/internal/discovery"
)

// Endpoint returns, inside fn, where the running attempt should go: one of
// [Config.Endpoints] or [Config.Standby]. It is the same for the whole attempt,
// whose outcome then counts for that endpoint. It is "" if the dependency has no
// endpoints. For a dns+ endpoint it has one of the name's addresses in place of the
// name: see [EndpointHost]. Calls nested in fn do not inherit it.
//
// A retry or a hedge gets another endpoint, if there is one. A policy that follows
// the dependency in a [Chain] runs inside the attempt, so its retries do not.
//
// Only a read gets the standby: a call by [Get], [Open] or [Hedge] that has no idempotency
// key and is not [AtMostOnce]. An attempt that was given the standby before it was marked
// in one of those ways gets another endpoint when it asks again.
func Endpoint(ctx context.Context) string {
	s := scopeOf(ctx)
	choice := s.running.choice()
	if choice == nil {
		return ""
	}
	return choice.choose(s.mayUseStandby(), nil).Text
}

// EndpointHost returns, once [Endpoint] or [EndpointURL] has given an address that was
// looked up for a dns+ endpoint, the name and port that it stands for. That is what the
// Host header and the TLS name should say. It is "" for any other endpoint.
func EndpointHost(ctx context.Context) string { return scopeOf(ctx).running.choice().member().Alias }

// EndpointURL is [Endpoint] for HTTP adapters. If u's host is the dependency's name, or u
// is under one of [Config.Endpoints] or [Config.Standby], even one that an update has
// removed, it returns a copy of u that is under the attempt's endpoint instead. It never
// steps down from https to http. Otherwise it returns u itself, and the attempt counts for
// no endpoint.
//
// GET and HEAD may always use the standby, OPTIONS and TRACE may when [Endpoint]
// would, and other methods never do. The error is a refusal, which fn should
// return as it is; see [Config.Standby].
func EndpointURL(ctx context.Context, method string, u *url.URL) (*url.URL, error) {
	s := scopeOf(ctx)
	choice := s.running.choice()
	if choice == nil || u == nil {
		return u, nil
	}
	es := choice.endpoints
	es.byURL.Store(true)
	from, direct, found := es.Find(u)
	if !found {
		return u, nil
	}
	var isRead bool
	switch method {
	case "", "GET", "HEAD":
		isRead = true
	case "OPTIONS", "TRACE":
		isRead = s.mayUseStandby()
	}
	if !isRead && choice.address() == "" && es.refusesWrite(s.patient) {
		return nil, Mark(errEndpointsDown, Verdict{Outcome: Neutral, NotSent: true})
	}
	switch to := choice.choose(isRead, u); {
	case to.Serves(u):
		return to.Move(u, from), nil
	case direct:
		return u, nil
	default:
		err := fmt.Errorf("brace: none of the endpoints of %s takes %s", choice.reporter.name(), u.Scheme)
		return nil, Mark(err, Verdict{Outcome: Neutral, Retry: NotRetryable, NotSent: true})
	}
}

// Declined is for adapters that return the dependency's no as a result, as a 404 is. Call
// it inside fn. Such an answer takes no work, so it does not make its endpoint look quick.
func Declined(ctx context.Context) {
	if choice := scopeOf(ctx).running.choice(); choice != nil {
		choice.declined.Store(true)
	}
}

var errEndpointsDown error = &reason{"endpoints_down", "every endpoint is down, and the standby takes only reads", ErrBreakerOpen}

// mayUseStandby looks at the call as its attempt began as well as at s, since in between
// a policy may have added a key, or an adapter may have hidden one.
func (s *scope) mayUseStandby() bool {
	return s.running.read && !s.running.choice().keyed && !s.atMostOnce && !s.key.own()
}

// EndpointStats is a snapshot of one endpoint.
type EndpointStats struct {
	Address string `json:"address"` // only its scheme, host and port, since any other part may hold a secret
	Standby bool   `json:"standby"`

	// Ejected says that the endpoint gets only probes, because it fails more than
	// the others or because the standby has taken over from them all.
	Ejected bool `json:"ejected"`
	// Warming says that it has just returned or been added, and its share is growing.
	Warming bool `json:"warming"`
	// RestingFor is what is left of the pause that the endpoint has asked for.
	RestingFor time.Duration `json:"resting_for"`

	InFlight int           `json:"in_flight"`
	Latency  time.Duration `json:"latency"` // of its recent answers, leaning towards the slowest
	Attempts uint64        `json:"attempts"`
	Failures uint64        `json:"failures"`
}

func validateEndpoints(primary, standby []string) error {
	count := len(primary) + len(standby)
	if count > balance.MaxEndpoints {
		return check.Want(false, "Config.Endpoints", strconv.Itoa(count)+" long, with Standby", "at most 1,000 addresses")
	}
	errs := []error{check.Want(len(primary) > 0 || count == 0, "Config.Endpoints", "empty", "at least one when Standby is set")}
	seen := map[string]string{}
	checkList := func(name string, list []string) {
		for i, text := range list {
			field := fmt.Sprintf("%s[%d]", name, i)
			a, err := address.Parse(text)
			if first, repeated := seen[a.Canonical()]; err == nil && repeated {
				err = fmt.Errorf("each address once, and it repeats %s", first)
			}
			if err != nil {
				errs = append(errs, check.Want(false, "Config."+field, strconv.Quote(address.Show(text)), err.Error()))
			} else {
				seen[a.Canonical()] = field
			}
		}
	}
	checkList("Endpoints", primary)
	checkList("Standby", standby)
	return errors.Join(errs...)
}

// endpoints is a dependency's addresses, and what it has learned of them. It
// outlasts changes of the config.
type endpoints struct {
	*discovery.Set
	// byURL is set once EndpointURL has been used. A key then no longer shows that a
	// call is a write, since a GET may have one.
	byURL atomic.Bool
}

// with returns es with the given addresses, which are valid, or nil if there are none. es may be nil.
func (es *endpoints) with(dependency string, primary, standby []string) *endpoints {
	if len(primary) == 0 {
		return nil
	}
	if es == nil {
		es = &endpoints{Set: discovery.New(dependency)}
	}
	es.Configure(primary, standby)
	return es
}

// stats returns nil if es is nil.
func (es *endpoints) stats() (all []EndpointStats) {
	if es == nil {
		return nil
	}
	for _, s := range es.Show(es.Statuses(es.Now())) {
		all = append(all, EndpointStats(s))
	}
	return all
}

// refusesWrite keeps writes that can only hang from filling the limits that the
// standby's reads need. A patient write would rather try.
func (es *endpoints) refusesWrite(patient bool) bool { return !patient && es.Congested() }
