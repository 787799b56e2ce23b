package braceotel

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/dedup"
)

// Config configures a [Telemetry].
type Config struct {
	// MeterProvider receives the metrics. Default: OpenTelemetry's global one.
	MeterProvider metric.MeterProvider `json:"-" yaml:"-"`
	// MaxNames is how many dependencies, groups and dedup handlers get series of
	// their own. The rest are counted together as "_other", without gauges.
	// Default 100.
	MaxNames int `json:"max_names" yaml:"max_names"`
}

// Validate reports each field that is out of range.
func (c Config) Validate() error {
	if c.MaxNames < 0 {
		return fmt.Errorf("braceotel: Config.MaxNames is %d; want 0 (the default) or more", c.MaxNames)
	}
	return nil
}

// Telemetry makes dependencies that report to OpenTelemetry. A process needs
// one. It is safe for concurrent use, and starts no goroutine.
//
// Dependencies of one name share their counters, and the gauges show the newest,
// which Telemetry keeps. So a dependency can be rebuilt when its config changes.
type Telemetry struct {
	instruments instruments
	maxNames    int

	mu         sync.Mutex
	subjects   map[attribute.KeyValue]*subject
	registries []*watchedRegistry
	overflow   sync.Once
}

const (
	scopeName = "github.com/brace-go/brace/contrib/braceotel"
	otherName = "_other"
)

// NewTelemetry returns a Telemetry. It panics if cfg is not valid. Errors from
// the provider go to [otel.Handle].
func NewTelemetry(cfg Config) *Telemetry {
	if err := cfg.Validate(); err != nil {
		panic(err)
	}
	meter := cmp.Or(cfg.MeterProvider, otel.GetMeterProvider()).Meter(scopeName)
	t := &Telemetry{
		instruments: newInstruments(meter),
		maxNames:    cmp.Or(cfg.MaxNames, 100),
		subjects:    make(map[attribute.KeyValue]*subject),
	}
	registerGauges(meter, t.watched)
	return t
}

// New is [brace.New] with metrics and span events.
func (t *Telemetry) New(cfg brace.Config) (*brace.Dependency, error) {
	d, err := brace.New(cfg)
	if err == nil {
		t.adopt(cfg.Name, source{dependency: d})
	}
	return d, err
}

// Observe is [brace.Observe] with metrics and span events. Give it a chain and not
// a [brace.Dependency], whose retries and refusals go only to its own observers.
func (t *Telemetry) Observe(name string, p brace.Policy, observers ...brace.Observer) *brace.Dependency {
	d := brace.Observe(name, p, observers...)
	t.adopt(name, source{dependency: d})
	return d
}

// NewGroup is [brace.NewGroup] with metrics and span events. The metrics are
// those of all members together.
func (t *Telemetry) NewGroup(cfg brace.GroupConfig) *brace.Group {
	g := brace.NewGroup(cfg)
	t.adopt(cfg.Member.Name, source{group: g})
	return g
}

// adopt observes src through a registry of its own, since an observer in its
// config would be lost to an Update that has other Observers.
func (t *Telemetry) adopt(name string, src source) {
	s := t.subject(keyDependency, name)
	var r brace.Registry
	r.Observe(s.observe)
	if src.group != nil {
		_ = r.AddGroup(src.group) // No name is taken in a new registry.
	} else {
		_ = r.Add(src.dependency)
	}
	s.watch(src)
}

// DedupObserver returns a function for [dedup.Config.Observer] that counts the
// replays, conflicts and other outcomes of the named handler.
func (t *Telemetry) DedupObserver(handler string) func(context.Context, dedup.Event) {
	s := t.subject(keyHandler, handler)
	// A series that is born at 1 shows no increase, so alerts would miss it.
	for _, rare := range []dedup.Outcome{dedup.Unknown, dedup.Unrecorded, dedup.StoreFailure} {
		s.add(context.Background(), s.dedupRequests, 0, labels{outcome: string(rare)})
	}
	return func(ctx context.Context, e dedup.Event) {
		s.add(ctx, s.dedupRequests, 1, labels{outcome: string(e.Outcome)})
	}
}

func (t *Telemetry) subject(key attribute.Key, name string) *subject {
	s := t.findOrAdd(key, validText(name))
	if s.shared() {
		t.overflow.Do(func() {
			otel.Handle(fmt.Errorf("braceotel: %q and later new names are counted as %q: raise Config.MaxNames from %d, or use a Group",
				name, otherName, t.maxNames))
		})
	}
	return s
}

func (t *Telemetry) findOrAdd(key attribute.Key, name string) *subject {
	t.mu.Lock()
	defer t.mu.Unlock()
	id := key.String(name)
	if t.subjects[id] == nil && len(t.subjects) >= t.maxNames {
		id = key.String(otherName)
	}
	if t.subjects[id] == nil {
		t.subjects[id] = &subject{instruments: &t.instruments, id: id}
	}
	return t.subjects[id]
}

// watched returns the subjects that have gauges. Reading those can run users'
// observers, so it must happen outside the lock.
func (t *Telemetry) watched() (subjects []*subject) {
	t.mu.Lock()
	registries := slices.Clone(t.registries)
	t.mu.Unlock()
	for _, r := range registries {
		r.findNew()
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	for _, s := range t.subjects {
		if s.source.Load() != nil {
			subjects = append(subjects, s)
		}
	}
	return subjects
}
