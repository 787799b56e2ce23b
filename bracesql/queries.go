package bracesql

import (
	"sync"
	"sync/atomic"
)

// A query is the text of prepared statements. A link keeps one statement for all of them.
type query struct {
	text   string
	inputs int         // how many arguments it takes, or -1
	users  int         // its open stmts, counted under the table's lock
	closed atomic.Bool // The last of them has been closed.
}

// queries is the table of the queries that the program has prepared and not yet closed.
type queries struct {
	closed atomic.Uint64 // how many have been closed

	mu   sync.Mutex
	open map[string]*query
}

// join counts another user of the query that has this text, and returns nil if there is none.
func (qs *queries) join(text string) *query {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	q := qs.open[text]
	if q != nil {
		q.users++
	}
	return q
}

// add lists q for its first user. It takes the place of one that was prepared at the same time.
func (qs *queries) add(q *query) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if qs.open == nil {
		qs.open = make(map[string]*query)
	}
	q.users, qs.open[q.text] = 1, q
}

func (qs *queries) leave(q *query) {
	qs.mu.Lock()
	defer qs.mu.Unlock()
	if q.users--; q.users > 0 {
		return
	}
	qs.close(q)
	if qs.open[q.text] == q {
		delete(qs.open, q.text)
	}
}

// close has each link close its statement for q, when it is next borrowed.
func (qs *queries) close(q *query) {
	q.closed.Store(true)
	qs.closed.Add(1)
}
