package brace

import (
	"cmp"
	"errors"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/brace-go/brace/internal/validate"
)

// BudgetConfig configures a [Budget].
type BudgetConfig struct {
	// Ratio is how many retries one success earns; at most 1. Default 0.2.
	Ratio float64 `json:"ratio" yaml:"ratio"`
	// Reserve is how many retries a quiet client may make without earning
	// them. It grows back over 30 seconds. Successes can save up ten times as
	// many. At most 1,000,000. Default 10.
	Reserve int `json:"reserve" yaml:"reserve"`
	// Unlimited allows every retry, and with it retry storms.
	Unlimited bool `json:"unlimited" yaml:"unlimited"`
}

// Validate reports each field that is out of range.
func (c BudgetConfig) Validate() error {
	return errors.Join(
		check.Share("BudgetConfig.Ratio", c.Ratio),
		check.Want(c.Reserve >= 0 && c.Reserve <= 1e6, "BudgetConfig.Reserve", c.Reserve, "0 (the default) to 1,000,000"),
	)
}

// A Budget keeps retries, or hedges, to a share of the successful calls, so
// that they dry up when they would only add to an outage. A retry that succeeds
// is refunded. Policies can share one.
type Budget struct {
	terms   atomic.Pointer[budgetTerms]
	balance atomic.Int64

	mu       sync.Mutex // held to refill and spend
	refilled time.Time
}

type budgetTerms struct {
	earned, reserve, full int64 // in units of oneRetry
	unlimited             bool
}

const (
	reserveRefill = 30 * time.Second
	// A reserve of one grows back by a unit each nanosecond, so no refill is lost to rounding.
	oneRetry = int64(reserveRefill)
)

// NewBudget returns a budget that starts with its reserve. It panics if cfg is
// not valid.
func NewBudget(cfg BudgetConfig) *Budget {
	validate.Must(cfg.Validate())
	b := new(Budget)
	b.update(cfg)
	b.balance.Store(b.terms.Load().reserve)
	return b
}

// update keeps the balance, as far as the new terms let it be saved.
func (b *Budget) update(cfg BudgetConfig) {
	reserve := int64(cmp.Or(cfg.Reserve, 10)) * oneRetry
	terms := &budgetTerms{int64(math.Ceil(cmp.Or(cfg.Ratio, 0.2) * float64(oneRetry))), reserve, 10 * reserve, cfg.Unlimited}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.terms.Store(terms)
	b.balance.Add(min(terms.full-b.balance.Load(), 0))
}

// Left returns how many retries the budget would allow now, or -1 if it is
// unlimited.
func (b *Budget) Left() int {
	if b.terms.Load().unlimited {
		return -1
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	return int(min(b.refill(), b.terms.Load().full) / oneRetry)
}

// earn only reads while the budget is full, as it is on a healthy dependency.
func (b *Budget) earn() {
	if t := b.terms.Load(); b.balance.Load() < t.full {
		b.balance.Add(t.earned)
	}
}

// refund takes back a spend that added nothing to an outage.
func (b *Budget) refund() {
	if t := b.terms.Load(); !t.unlimited && b.balance.Load() < t.full {
		b.balance.Add(oneRetry)
	}
}

func (b *Budget) spend() bool {
	if b.terms.Load().unlimited {
		return true
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.refill() < oneRetry {
		return false
	}
	b.balance.Add(-oneRetry)
	return true
}

// refill grows the reserve back for the time passed, and returns the balance.
func (b *Budget) refill() int64 {
	now, reserve := time.Now(), b.terms.Load().reserve
	passed := min(max(now.Sub(b.refilled), 0), reserveRefill)
	b.refilled = now
	grown := reserve / oneRetry * int64(passed)
	return b.balance.Add(max(min(grown, reserve-b.balance.Load()), 0))
}
