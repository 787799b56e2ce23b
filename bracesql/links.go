package bracesql

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/recognize"
)

// idleCheck is how long a connection may be idle before it is pinged. A statement that met a
// dead one could not be repeated, since its failure looks like a lost reply.
const idleCheck = time.Second

// links lends out the real connections of a pool, and remembers what it has learned of each.
// The pool does not say when it closes one, so the table is pruned to twice the pool's size.
type links struct {
	pool    *sql.DB
	line    line
	queries queries
	epoch   atomic.Uint64 // The links of an earlier one are out of date.
	breaks  atomic.Uint64 // how many connections have broken
	// staleIdle has the next borrower close the idle connections. Those that were
	// opened without this table would otherwise pass for new.
	staleIdle atomic.Bool

	mu    sync.Mutex
	known map[driver.Conn]*link
}

func newLinks(pool *sql.DB) *links { return &links{pool: pool, known: make(map[driver.Conn]*link)} }

// borrow waits for a connection that is fit to use. Call giveBack afterwards.
func (ls *links) borrow(ctx context.Context) (*link, error) {
	place, err := ls.line.enter(ctx, ls.pool.Stats().MaxOpenConnections)
	if err != nil {
		return nil, err
	}
	l, err := ls.nextFit(ctx)
	if err != nil {
		place.leave()
		return nil, err
	}
	l.place = place
	return l, nil
}

func (ls *links) nextFit(ctx context.Context) (*link, error) {
	if ls.staleIdle.Load() && ls.staleIdle.Swap(false) {
		discardNext(ctx, ls.pool, ls.pool.Stats().Idle)
	}
	for {
		lease, err := ls.pool.Conn(ctx)
		if err != nil {
			return nil, err
		}
		l := ls.take(lease)
		if ls.inspect(ctx, l) {
			return l, nil
		}
		ls.giveBack(l)
	}
}

// inspect reports whether l may be used. A new link always may, so the search for one ends.
func (ls *links) inspect(ctx context.Context, l *link) bool {
	if l.returned.IsZero() {
		return true
	}
	if l.epoch != ls.epoch.Load() {
		l.unfit = true
		return false
	}
	breaks := ls.breaks.Load()
	// What has broken one connection, such as a restart, may have broken the rest.
	if l.breaks != breaks || (!l.checksIdle && time.Since(l.returned) > idleCheck) {
		if err := l.ping(ctx); err != nil {
			l.unfit = ctx.Err() == nil || errors.Is(err, driver.ErrBadConn)
			return false
		}
		l.breaks = breaks
	}
	if closed := ls.queries.closed.Load(); l.swept != closed {
		l.swept = closed
		l.closeAbandoned()
	}
	return !l.unfit
}

// take returns the link of lease. The driver's connection is used outside Raw, because rows
// and transactions outlast a function. Nothing else can touch it while the lease is held.
func (ls *links) take(lease *sql.Conn) *link {
	var conn driver.Conn
	_ = lease.Raw(func(raw any) error { // It fails only on a lease that is closed.
		conn = raw.(driver.Conn)
		return nil
	})
	t := reflect.TypeOf(conn)
	distinct := t.Kind() == reflect.Pointer // Another value may not do as a key.

	ls.mu.Lock()
	defer ls.mu.Unlock()
	if distinct {
		if l := ls.known[conn]; l != nil {
			l.lease = lease
			return l
		}
	}
	l := &link{conn: conn, traits: traitsOf(t), lease: lease, epoch: ls.epoch.Load(), breaks: ls.breaks.Load()}
	if distinct {
		ls.known[conn], l.listed = l, true
		ls.prune()
	}
	return l
}

// prune forgets the links that have been idle longest. A pool connects only when it has
// no idle connection, so by now it has closed those.
func (ls *links) prune() {
	for limit := 2 * ls.pool.Stats().OpenConnections; len(ls.known) > limit; {
		var oldest *link
		for _, l := range ls.known {
			if l.lease == nil && (oldest == nil || l.returned.Before(oldest.returned)) {
				oldest = l
			}
		}
		if oldest == nil {
			return
		}
		delete(ls.known, oldest.conn)
	}
}

func (ls *links) giveBack(l *link) {
	defer l.place.leave()
	lease, unfit, now := l.lease, l.unfit, time.Now()
	l.place, l.interrupted = nil, false
	ls.mu.Lock()
	l.lease, l.returned = nil, now
	if unfit && l.listed {
		delete(ls.known, l.conn)
	}
	ls.mu.Unlock()
	if unfit {
		discard(lease)
	} else {
		_ = lease.Close() // It fails only when it is called twice.
	}
}

// note learns from an error that l has returned.
func (ls *links) note(l *link, err error) {
	meaning := recognize.Read(err)
	if meaning.Stale && ls.epoch.CompareAndSwap(l.epoch, l.epoch+1) {
		ls.staleIdle.Store(true)
	}
	if lost(err) {
		ls.breaks.Add(1)
	}
	l.unfit = l.unfit || meaning.Stale || errors.Is(err, driver.ErrBadConn)
}

// discard closes the connection of lease, where Close would return it to its pool.
func discard(lease *sql.Conn) { _ = lease.Raw(func(any) error { return driver.ErrBadConn }) }

// discardNext closes the next n connections that pool gives out.
func discardNext(ctx context.Context, pool *sql.DB, n int) {
	for range n {
		lease, err := pool.Conn(ctx)
		if err != nil {
			return
		}
		discard(lease)
	}
}
