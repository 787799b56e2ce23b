package braceotel

import (
	"context"
	"slices"
	"sync"

	"github.com/brace-go/brace"
)

// Watch adds metrics and span events to every dependency and group that registry
// has or will have. One that t made itself is not counted twice, as long as its
// name is among the first [Config.MaxNames]. Watch panics if registry is nil.
func (t *Telemetry) Watch(registry *brace.Registry) {
	if registry == nil {
		panic("braceotel: Watch's registry is nil; want a *brace.Registry")
	}
	r := &watchedRegistry{telemetry: t, registry: registry}
	t.mu.Lock()
	known := slices.ContainsFunc(t.registries, func(old *watchedRegistry) bool { return old.registry == registry })
	if !known {
		t.registries = append(t.registries, r)
	}
	t.mu.Unlock()
	if !known {
		r.findNew()
		registry.Observe(r.observe)
	}
}

// A watchedRegistry learns of a new name from its first event, or at the next collection.
type watchedRegistry struct {
	telemetry *Telemetry
	registry  *brace.Registry
	subjects  sync.Map // a name to the sync.OnceValue of its *subject
}

func (r *watchedRegistry) observe(ctx context.Context, e brace.Event) {
	if s := r.subject(e.Dependency); s != nil {
		s.observe(ctx, e)
	}
}

func (r *watchedRegistry) findNew() {
	for _, name := range r.registry.Names() {
		r.subject(name)
	}
}

// subject returns nil if name's events are counted already.
func (r *watchedRegistry) subject(name string) *subject {
	find, ok := r.subjects.Load(name)
	if !ok {
		find, _ = r.subjects.LoadOrStore(name, sync.OnceValue(func() *subject {
			d, _ := r.registry.Dependency(name)
			g, _ := r.registry.Group(name)
			if s := r.telemetry.subject(keyDependency, name); s.watch(source{d, g}) {
				return s
			}
			return nil
		}))
	}
	return find.(func() *subject)()
}
