package dedup

const (
	// recordBytes covers a record, its strings, its map and heap slots, and a
	// result of up to freeResultBytes. So "done" can always be recorded.
	recordBytes     = 400
	freeResultBytes = 8
	// scopeBytes covers a scope's account. The first scope has its account free.
	scopeBytes = 160
)

// resultBytes counts capacity, which includes the allocator's rounding.
func resultBytes(result []byte) int { return max(0, cap(result)-freeResultBytes) }

// memoryRoom shares a [MemoryStore]'s bytes among its scopes.
//
// Most of the room goes to whoever asks first, so that a service with one scope
// can use it. The rest is shared by dynamic thresholds, as a network switch
// shares its buffer among ports: a scope may grow only while it holds less than
// is still free, so it always leaves some for the others.
type memoryRoom struct {
	maxBytes int
	bytes    int // of records and results
	scopes   map[string]*scopeAccount
}

type scopeAccount struct {
	scope string
	bytes int
}

// fitsRecord stops short of the limit, to leave room for the results of running work.
func (m *memoryRoom) fitsRecord(scope string) bool {
	return m.fits(scope, recordBytes, m.maxBytes-m.maxBytes/8, m.maxBytes-m.maxBytes/64)
}

// fitsResult stops a burst of one scope's results short of where fitsRecord
// would refuse the other scopes.
func (m *memoryRoom) fitsResult(scope string, size int) bool {
	return size == 0 || m.fits(scope, size, m.maxBytes-m.maxBytes/32, m.maxBytes)
}

// fits lets any scope fill the store up to open, and a small one up to limit.
func (m *memoryRoom) fits(scope string, size, open, limit int) bool {
	after := m.used() + size
	return after <= open || m.heldBy(scope)+after <= limit
}

func (m *memoryRoom) used() int { return m.bytes + scopeBytes*max(0, len(m.scopes)-1) }

func (m *memoryRoom) heldBy(scope string) int {
	if account := m.scopes[scope]; account != nil {
		return account.bytes
	}
	return 0
}

// account returns the account of scope, which must then be charged.
func (m *memoryRoom) account(scope string) *scopeAccount {
	if m.scopes[scope] == nil {
		m.scopes[scope] = &scopeAccount{scope: scope}
	}
	return m.scopes[scope]
}

// charge adds size, which is negative for a refund, and forgets an empty account.
func (m *memoryRoom) charge(account *scopeAccount, size int) {
	m.bytes += size
	if account.bytes += size; account.bytes == 0 {
		delete(m.scopes, account.scope)
	}
}
