package queue_test

import (
	"context"
	"errors"
	"math/rand/v2"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/queue"
)

// A call's name gives its class: the tenant's letter, a number, then + or - for
// its priority and * if it is patient.
func classOf(name string) queue.Class {
	priority := strings.Count(name, "+") - strings.Count(name, "-")
	return queue.Class{Tenant: name[:1], Priority: int8(priority), Patient: strings.Contains(name, "*")}
}

// play has the calls arrive, and then serves all. A call whose name has a ! leaves at the |.
func play(t *testing.T, newestFirst bool, room int, calls string) (served, pushed []string) {
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		q := queue.Queue[struct{}]{NewestFirst: newestFirst}
		leaving, leave := context.WithCancel(t.Context())
		defer leave()
		for call := range strings.FieldsSeq(calls) {
			if call == "|" {
				leave()
				synctest.Wait()
				continue
			}
			ctx := map[bool]context.Context{false: t.Context(), true: leaving}[strings.Contains(call, "!")]
			go func() {
				mu.Lock()
				defer mu.Unlock()
				w, _ := q.Join(classOf(call), room)
				if _, err := q.Wait(ctx, &mu, w); err == nil {
					served = append(served, call)
				} else if errors.Is(err, queue.ErrFull) {
					pushed = append(pushed, call)
				}
			}()
			synctest.Wait()
		}
		for q.Len() > 0 {
			mu.Lock()
			q.Grant(struct{}{})
			mu.Unlock()
			synctest.Wait()
		}
	})
	return served, pushed
}

func TestOrderOfServiceAndOfShedding(t *testing.T) {
	for name, tc := range map[string]struct {
		newestFirst            bool
		room                   int
		arrive, served, pushed string
	}{
		"equals in order":             {false, 9, "a1 a2 a3", "a1 a2 a3", ""},
		"priority first":              {false, 9, "a1- a2 a3+ a4", "a3+ a2 a4 a1-", ""},
		"tenants in turn":             {false, 9, "a1 a2 a3 b1 c1 b2", "a1 b1 c1 a2 b2 a3", ""},
		"full of equals":              {false, 2, "a1 a2 a3", "a1 a2", "a3"},
		"full of lower priority":      {false, 2, "a1- a2- a3 a4-", "a3 a1-", "a2- a4-"},
		"full of one tenant":          {false, 3, "a1 a2 a3 b1 a4", "a1 b1 a2", "a3 a4"},
		"full of single calls":        {false, 2, "a1 b1 c1", "a1 b1", "c1"},
		"full after some have left":   {false, 7, "a1! a2! a3! a4 b1 b2 b3 | c1 d1 e1 f1 g1", "a4 b1 c1 d1 e1 f1 g1", "b3 b2"},
		"no room":                     {false, 0, "a1+", "", "a1+"},
		"newest first":                {true, 3, "a1 a2 a3 a4", "a4 a3 a2", "a1"},
		"patient calls keep order":    {true, 0, "a1* a2* a3*", "a1* a2* a3*", ""},
		"patient among equals":        {false, 9, "a1 a2* a3* a4", "a1 a2* a3* a4", ""},
		"patient calls do not starve": {true, 9, "a1* a2* a3 a4", "a4 a1* a3 a2*", ""},
	} {
		served, pushed := play(t, tc.newestFirst, tc.room, tc.arrive)
		assert.Equal(t, tc.served, strings.Join(served, " "), name)
		assert.Equal(t, tc.pushed, strings.Join(pushed, " "), name)
	}
}

func TestContendedPermitsAreNeitherLostNorMultiplied(t *testing.T) {
	const limit, room = 3, 4
	s := queue.NewSemaphore(limit)
	var holders, granted, denied atomic.Int64

	var wg sync.WaitGroup
	for seed := range uint64(12) {
		wg.Go(func() {
			rng := rand.New(rand.NewPCG(seed, 1))
			for range 5000 {
				ctx, cancel := context.WithCancel(t.Context())
				switch rng.IntN(9) {
				case 0, 1, 2:
					wg.Go(cancel)
				case 3:
					s.Resize(1 + rng.IntN(limit))
				}
				class := queue.Class{Tenant: "abc"[:rng.IntN(3)], Priority: int8(rng.IntN(2))}
				if (rng.IntN(2) == 0 && s.TryAcquire()) || s.Acquire(ctx, class, room) == nil {
					granted.Add(1)
					assert.LessOrEqual(t, holders.Add(1), int64(limit))
					runtime.Gosched()
					holders.Add(-1)
					s.Release()
				} else {
					denied.Add(1)
					runtime.Gosched()
				}
				cancel()
				_, waiting, _ := s.Usage()
				assert.LessOrEqual(t, waiting, room)
			}
		})
	}
	wg.Wait()

	held, waiting, _ := s.Usage()
	assert.Zero(t, held)
	assert.Zero(t, waiting)
	assert.Positive(t, granted.Load())
	assert.Positive(t, denied.Load())
}
