// Package lru is a map that knows which key was used longest ago. Its owner
// decides when to evict, and provides the lock.
package lru

import "slices"

// List is the map. The zero value is empty, and must not be copied after use.
type List[K comparable, V any] struct {
	nodes map[K]*node[K, V]
	ring  node[K, V] // sentinel: next is the oldest node, prev the newest

	// The values lie side by side, so that copying them all holds the owner's lock
	// only briefly. values[i] is that of owners[i].
	values []V
	owners []*node[K, V]
}

type node[K comparable, V any] struct {
	key        K
	index      int
	prev, next *node[K, V]
}

// Len returns the number of keys.
func (l *List[K, V]) Len() int { return len(l.nodes) }

// Get returns key's value, and makes it the newest.
func (l *List[K, V]) Get(key K) (v V, ok bool) {
	n, ok := l.nodes[key]
	if !ok {
		return v, false
	}
	n.unlink()
	l.append(n)
	return l.values[n.index], true
}

// Put sets key's value, and makes it the newest.
func (l *List[K, V]) Put(key K, v V) {
	if l.nodes == nil {
		l.nodes = make(map[K]*node[K, V])
		l.ring.prev, l.ring.next = &l.ring, &l.ring
	}
	n, ok := l.nodes[key]
	if ok {
		n.unlink()
		l.values[n.index] = v
	} else {
		n = &node[K, V]{key: key, index: len(l.values)}
		l.nodes[key], l.values, l.owners = n, append(l.values, v), append(l.owners, n)
	}
	l.append(n)
}

// Delete removes key, if it is there.
func (l *List[K, V]) Delete(key K) {
	if n, ok := l.nodes[key]; ok {
		n.unlink()
		delete(l.nodes, key)
		last := len(l.values) - 1
		l.values[n.index], l.owners[n.index] = l.values[last], l.owners[last]
		l.owners[n.index].index = n.index
		l.values, l.owners = slices.Delete(l.values, last, last+1), slices.Delete(l.owners, last, last+1)
	}
}

// Oldest returns the entry that was used longest ago. l must not be empty.
func (l *List[K, V]) Oldest() (K, V) { return l.ring.next.key, l.values[l.ring.next.index] }

// Values returns a copy of the values, in no set order.
func (l *List[K, V]) Values() []V { return slices.Clone(l.values) }

func (l *List[K, V]) append(n *node[K, V]) {
	n.prev, n.next = l.ring.prev, &l.ring
	n.prev.next, n.next.prev = n, n
}

func (n *node[K, V]) unlink() { n.prev.next, n.next.prev = n.next, n.prev }
