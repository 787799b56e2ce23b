package bracedebug

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"github.com/brace-go/brace"
)

// A watcher remembers what Stats cannot say: what happened lately.
type watcher struct {
	registry  *brace.Registry
	started   time.Time
	histories sync.Map // a name in the registry to its *history
	reloads   reloadLog
}

// A moment is a time, and its place in the sliding windows.
type moment struct {
	time.Time
	uptime time.Duration
	slot   int
}

// A history is the recent past of one dependency or group. Reading a breaker can
// cause an event, so that must never be done while mu is held.
type history struct {
	mu           sync.Mutex
	traffic      traffic
	answers      answers
	major, minor incidents // of failingShare and degradedShare
	parts        parts
	changes      changeLog
}

func watch(registry *brace.Registry) *watcher {
	w := &watcher{registry: registry, started: time.Now()}
	registry.Observe(w.observe)
	return w
}

func (w *watcher) now() moment {
	now := time.Now()
	uptime := now.Sub(w.started)
	return moment{now, uptime, int(uptime / slotLength)}
}

func (w *watcher) history(name string) *history {
	h, ok := w.histories.Load(name)
	if !ok {
		h, _ = w.histories.LoadOrStore(name, &history{parts: parts{}})
	}
	return h.(*history)
}

func (w *watcher) observe(ctx context.Context, e brace.Event) {
	if e.Kind == brace.EventUpdate {
		w.reloads.add(e)
		return
	}
	h := w.history(e.Dependency)
	c := w.describeChange(e)
	h.mu.Lock()
	defer h.mu.Unlock()
	now := w.now() // Under the lock it never runs backwards.
	if c.What != "" {
		h.changes.add(now.Time, c)
		return
	}
	h.traffic.countDetails(now, e)
	switch e.Kind {
	case brace.EventAttempt:
		h.attemptEnded(now, e)
	case brace.EventCall:
		h.callEnded(ctx, now, e)
	case brace.EventLateFailure:
		h.failedLate(now, e)
	}
}

func (h *history) attemptEnded(now moment, e brace.Event) {
	h.answers.attemptEnded(now.Time, e)
	if e.Endpoint != "" && e.Outcome != brace.Neutral {
		h.parts.get(e.Endpoint, now).add(now, e.Duration, e.Outcome == brace.Failure)
	}
}

func (h *history) callEnded(ctx context.Context, now moment, e brace.Event) {
	f, reason := h.answers.callEnded(ctx, now.Time, e)
	h.traffic.countCall(now, f, reason)
	if !f.counts() {
		return
	}
	h.follow(now, e.Duration, f.lost())
	// A group may have too many members to follow, so one is followed from its first loss.
	if e.Member != "" && (f.lost() || h.parts[partID(e.Member)] != nil) {
		h.parts.get(e.Member, now).add(now, e.Duration, f.lost())
	}
}

// failedLate takes back the success that the call was counted as when it began to answer.
func (h *history) failedLate(now moment, e brace.Event) {
	h.traffic.retractSuccess(now)
	h.major.current.after.retract()
	h.minor.current.after.retract()
	h.traffic.countCall(now, failed, "late_failure")
	h.follow(now, 0, true)
	if name := cmp.Or(e.Member, e.Endpoint); name != "" {
		h.parts.get(name, now).failLate(now)
	}
}

// follow tells the incidents of a call that traffic has counted.
func (h *history) follow(now moment, took time.Duration, lost bool) {
	e := ending{began: now.Add(-took), at: now.Time, lost: lost}
	if lost {
		e.minuteShare = h.traffic.minute(now).lostShare()
	}
	h.minor.add(e, degradedShare)
	if past := h.major.add(e, failingShare); past.during.Lost >= fewLosses {
		h.changes.insert(past.asChange())
	}
}

// A memory is a copy of a history, which can be read without its lock.
type memory struct {
	now          time.Time
	recent       recent
	answers      answers
	major, minor incident
	parts        map[uint64]record
	changes      changeLog
}

func (w *watcher) recall(name string, stats brace.Stats) *memory {
	h := w.history(name)
	h.mu.Lock()
	defer h.mu.Unlock()
	now := w.now()
	return &memory{
		now: now.Time, recent: h.traffic.summarize(now), answers: h.answers,
		major: h.major.latest(breakerRefuses(stats)), minor: h.minor.latest(false),
		parts: h.parts.records(now), changes: slices.Clone(h.changes),
	}
}
