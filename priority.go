package brace

import (
	"context"
	"strconv"
)

// A Priority says which calls matter most. Wherever calls wait, a higher priority
// goes first and is shed last; while nobody waits it changes nothing. Any value
// may be used, and the named ones leave room between them.
type Priority int8

// The named priorities.
const (
	PriorityBackground Priority = -8 // work that nobody is waiting for
	PriorityLow        Priority = -4
	PriorityNormal     Priority = 0 // the default
	PriorityCritical   Priority = 8
)

// String returns the name of p, or its number if it has none.
func (p Priority) String() string {
	switch p {
	case PriorityBackground:
		return "background"
	case PriorityLow:
		return "low"
	case PriorityNormal:
		return "normal"
	case PriorityCritical:
		return "critical"
	default:
		return strconv.Itoa(int(p))
	}
}

// WithPriority gives p to the calls made with the returned context, nested ones too.
func WithPriority(ctx context.Context, p Priority) context.Context {
	s := rescope(ctx)
	s.priority = p
	return s
}

// PriorityOf returns the priority of the calls made with ctx.
func PriorityOf(ctx context.Context) Priority { return scopeOf(ctx).priority }

// WithTenant says on whose behalf the calls made with the returned context are
// made, nested ones too. Wherever calls of one priority wait, their tenants take
// turns, so a busy tenant gets only what the others leave. The tenant is never
// sent to a dependency, and is in no event.
func WithTenant(ctx context.Context, tenant string) context.Context {
	s := rescope(ctx)
	s.tenant = tenant
	return s
}
