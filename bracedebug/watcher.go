package bracedebug

import (
	"context"
	"sync"
	"time"

	"github.com/brace-go/brace"
)

// A watcher remembers what Stats cannot say: what happened lately.
type watcher struct {
	registry  *brace.Registry
	started   time.Time
	histories sync.Map // a name in the registry to its *history
}

// A history is the recent past of one dependency or group. Reading a breaker can
// cause an event, so that must never be done while mu is held.
type history struct {
	mu      sync.Mutex
	traffic traffic
	changes changeLog
}

func watch(registry *brace.Registry) *watcher {
	w := &watcher{registry: registry, started: time.Now()}
	registry.Observe(w.observe)
	return w
}

func (w *watcher) history(name string) *history {
	h, ok := w.histories.Load(name)
	if !ok {
		h, _ = w.histories.LoadOrStore(name, new(history))
	}
	return h.(*history)
}

func (w *watcher) observe(_ context.Context, e brace.Event) {
	h := w.history(e.Dependency)
	of, what := w.describeChange(e)
	h.mu.Lock()
	defer h.mu.Unlock()
	if what != "" {
		h.changes.add(change{At: time.Now().UTC(), Of: plain(of), What: what})
	} else {
		h.traffic.count(time.Since(w.started), e)
	}
}

func (w *watcher) recall(name string) (recent, []change) {
	h := w.history(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.traffic.summarize(time.Since(w.started)), append([]change(nil), h.changes...)
}
