package brace

import (
	"context"
	"errors"
	"fmt"
	"net/url"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/address"
	"github.com/brace-go/brace/internal/balance"
	"github.com/brace-go/brace/internal/random"
)

// Endpoint returns, inside fn, where the running attempt should go: one of
// [Config.Endpoints] or [Config.Standby]. It is the same for the whole attempt,
// whose outcome then counts for that endpoint. It is "" if the dependency has no
// endpoints. Calls nested in fn do not inherit it.
//
// A retry or a hedge gets another endpoint, if there is one. A policy that follows
// the dependency in a [Chain] runs inside the attempt, so its retries do not.
//
// Only a read gets the standby: a call by [Get], [Open] or [Hedge] that has no idempotency
// key and is not [AtMostOnce]. An attempt that was given the standby before it was marked
// in one of those ways gets another endpoint when it asks again.
func Endpoint(ctx context.Context) string {
	s := scopeOf(ctx)
	if s.running.endpoint == nil {
		return ""
	}
	return s.running.endpoint.choose(s.mayUseStandby(), nil).Text
}

// EndpointURL is [Endpoint] for HTTP adapters. If u is under one of
// [Config.Endpoints] or [Config.Standby], it returns a copy of u that is under the
// attempt's endpoint instead, and never steps down from https to http. Otherwise it
// returns u itself, and the attempt counts for no endpoint.
//
// GET and HEAD may always use the standby, OPTIONS and TRACE may when [Endpoint]
// would, and other methods never do. The error is a refusal, which fn should
// return as it is; see [Config.Standby].
func EndpointURL(ctx context.Context, method string, u *url.URL) (*url.URL, error) {
	s := scopeOf(ctx)
	if s.running.endpoint == nil || u == nil {
		return u, nil
	}
	es := s.running.endpoint.endpoints
	es.byURL.Store(true)
	from, found := es.find(u)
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
	if !isRead && s.running.endpoint.address() == "" && es.refusesWrite(s.patient) {
		return nil, Mark(errEndpointsDown, Verdict{Outcome: Neutral, NotSent: true})
	}
	if to := s.running.endpoint.choose(isRead, u); to.Serves(u) {
		return to.Move(u, from), nil
	}
	return u, nil
}

var errEndpointsDown error = &reason{"endpoints_down", "every endpoint is down, and the standby takes only reads", ErrBreakerOpen}

// mayUseStandby looks at the call as its attempt began as well as at s, since in between
// a policy may have added a key, or an adapter may have hidden one.
func (s *scope) mayUseStandby() bool {
	return s.running.read && !s.running.endpoint.keyed && !s.atMostOnce && !s.key.own()
}

// EndpointStats is a snapshot of one endpoint.
type EndpointStats struct {
	Address string `json:"address"` // as in the config, but with any password or token hidden
	Standby bool   `json:"standby"`

	// Ejected says that the endpoint gets only probes, because it fails more than
	// the others or because the standby has taken over from them all.
	Ejected bool `json:"ejected"`
	// Warming says that it has just returned or been added, and its share is growing.
	Warming bool `json:"warming"`

	InFlight int           `json:"in_flight"`
	Latency  time.Duration `json:"latency"` // of its recent answers, leaning towards the slowest
	Attempts uint64        `json:"attempts"`
	Failures uint64        `json:"failures"`
}

// Endpoints returns the state of each of [Config.Endpoints] and then of
// [Config.Standby], in their order. It returns nil if there are none.
func (d *Dependency) Endpoints() (all []EndpointStats) {
	if d.standard == nil {
		return nil
	}
	es := d.standard.endpoints.Load()
	if es == nil {
		return nil
	}
	for _, s := range es.balancer.Statuses(es.now()) {
		s.Address = address.Redact(s.Address)
		all = append(all, EndpointStats(s))
	}
	return all
}

func (c *Config) validateEndpoints() error {
	count := len(c.Endpoints) + len(c.Standby)
	if count > balance.MaxEndpoints {
		return check.Want(false, "Config.Endpoints", strconv.Itoa(count)+" long, with Standby", "at most 1,000 addresses")
	}
	errs := []error{check.Want(len(c.Endpoints) > 0 || count == 0, "Config.Endpoints", "empty", "at least one when Standby is set")}
	seen := map[string]string{}
	checkList := func(name string, list []string) {
		for i, text := range list {
			field := fmt.Sprintf("%s[%d]", name, i)
			a, err := address.Parse(text)
			if first, repeated := seen[a.Canonical()]; err == nil && repeated {
				err = fmt.Errorf("each address once, and it repeats %s", first)
			}
			if err != nil {
				errs = append(errs, check.Want(false, "Config."+field, strconv.Quote(address.Redact(text)), err.Error()))
			} else {
				seen[a.Canonical()] = field
			}
		}
	}
	checkList("Endpoints", c.Endpoints)
	checkList("Standby", c.Standby)
	return errors.Join(errs...)
}

// endpoints is a dependency's addresses, and what it has learned of them. It
// outlasts changes of the config.
type endpoints struct {
	balancer *balance.Balancer
	born     time.Time
	// byURL is set once EndpointURL has been used. A key then no longer shows that a
	// call is a write, since a GET may have one.
	byURL atomic.Bool

	mu        sync.RWMutex // held to keep the fields below in step with the balancer
	addresses map[string]knownAddress
	index     address.Index
}

type knownAddress struct {
	address.Address
	shown   string // for events
	standby bool
}

// updateEndpoints takes a valid config. It returns nil if that has no endpoints.
func (s *standardChain) updateEndpoints(cfg *Config) *endpoints {
	es := s.endpoints.Load()
	switch {
	case len(cfg.Endpoints) == 0:
		es = nil
	case es == nil:
		es = &endpoints{balancer: balance.New(random.New()), born: time.Now()}
		fallthrough
	default:
		es.replace(cfg.Endpoints, cfg.Standby)
	}
	s.endpoints.Store(es)
	return es
}

func (es *endpoints) replace(primary, standby []string) {
	addresses, index := map[string]knownAddress{}, address.Index{}
	read := func(list []string, isStandby bool) (texts []string) {
		for _, text := range list {
			a, _ := address.Parse(text)
			addresses[a.Text], texts = knownAddress{a, address.Redact(a.Text), isStandby}, append(texts, a.Text)
			index.Add(a)
		}
		return texts
	}
	primary, standby = read(primary, false), read(standby, true)

	es.mu.Lock()
	defer es.mu.Unlock()
	es.addresses, es.index = addresses, index
	es.balancer.Replace(es.now(), primary, standby)
}

func (es *endpoints) now() time.Duration { return time.Since(es.born) }

func (es *endpoints) find(u *url.URL) (address.Address, bool) {
	es.mu.RLock()
	defer es.mu.RUnlock()
	return es.index.Find(u)
}

// pick considers only the endpoints that can serve u, unless that is nil.
func (es *endpoints) pick(r balance.Request, u *url.URL) (balance.Lease, knownAddress) {
	es.mu.RLock()
	defer es.mu.RUnlock()
	if u != nil {
		r.Allow = func(text string) bool { return es.addresses[text].Serves(u) }
	}
	lease, _ := es.balancer.Pick(es.now(), r)
	return lease, es.addresses[lease.Address()]
}

// refusesWrite keeps writes that can only hang from filling the limits that the
// standby's reads need. A patient write would rather try.
func (es *endpoints) refusesWrite(patient bool) bool { return !patient && es.balancer.Congested() }
