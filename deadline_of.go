package brace

import "time"

// DeadlineOf is for adapters that wait for something, such as a connection, before they
// begin a call. It returns how long p allows a whole call, or 0 if it sets no limit, and how
// long before its caller's deadline it ends one. It cannot see inside a policy of your own.
func DeadlineOf(p Policy) (limit, reserve time.Duration) {
	d := deadlineOf(stepOf(p).layer)
	if d.limit == forever {
		return 0, d.reserve
	}
	return d.limit, d.reserve
}

func deadlineOf(l layer) Deadline {
	var steps []step
	switch l := l.(type) {
	case *Deadline:
		return *l
	case *chain:
		steps = l.steps
	case *Dependency:
		steps = *l.steps.Load()
	case *groupKey:
		if m := l.group.acquire(l.reporter.member); m != nil {
			defer m.free()
			return deadlineOf(m.Dependency)
		}
	}
	all := Deadline{limit: forever}
	for _, s := range steps {
		d := deadlineOf(s.layer)
		all.limit, all.reserve = min(all.limit, d.limit), all.reserve+d.reserve
	}
	return all
}
