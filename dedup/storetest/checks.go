package storetest

import (
	"strings"
	"sync"
	"sync/atomic"

	"github.com/brace-go/brace/dedup"
)

var checks = []struct {
	name string
	run  func(harness)
}{
	{"RepeatSeesRunningThenDone", repeatSeesRunningThenDone},
	{"KeysAreIndependent", keysAreIndependent},
	{"ResultIsKeptByteForByte", resultIsKeptByteForByte},
	{"OneOfManyClaimsWins", oneOfManyClaimsWins},
	{"OtherFingerprintIsAMismatch", otherFingerprintIsAMismatch},
	{"ResentClaimDoesNotConflictWithItself", resentClaimDoesNotConflictWithItself},
	{"ResentCompleteKeepsTheFirstResult", resentCompleteKeepsTheFirstResult},
	{"ReleaseFreesTheKey", releaseFreesTheKey},
	{"FinishedRecordCannotBeReleasedOrRenewed", finishedRecordCannotBeReleasedOrRenewed},
	{"StrangerCannotRenewCompleteOrRelease", strangerCannotRenewCompleteOrRelease},
	{"AbsentRecordCannotBeRenewedOrCompleted", absentRecordCannotBeRenewedOrCompleted},
	{"ResultExpires", resultExpires},
	{"ResultOutlivesTheLease", resultOutlivesTheLease},
	{"RunningRecordOutlivesTheTTL", runningRecordOutlivesTheTTL},
	{"LapsedLeaseIsAbandoned", lapsedLeaseIsAbandoned},
	{"AbandonedRecordExpires", abandonedRecordExpires},
	{"RenewExtendsTheLease", renewExtendsTheLease},
	{"RenewResetsTheExpiry", renewResetsTheExpiry},
	{"RenewWithNoLeaseAbandons", renewWithNoLeaseAbandons},
	{"TakeOverShutsOutTheOldOwner", takeOverShutsOutTheOldOwner},
	{"OneOfManyTakeOversWins", oneOfManyTakeOversWins},
	{"TimelyClaimIsAccepted", timelyClaimIsAccepted},
	{"LateClaimTakesNothing", lateClaimTakesNothing},
	{"RepeatRunsOnceAfterAClaimLandsLate", repeatRunsOnceAfterAClaimLandsLate},
}

func repeatSeesRunningThenDone(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.claim(repeatOf(c), dedup.StateRunning)
	h.claim(takeOverOf(c), dedup.StateRunning)
	h.complete(c, "paid", nil)
	h.replays(repeatOf(c), "paid")
	h.replays(takeOverOf(c), "paid")
}

func keysAreIndependent(h harness) {
	a, b := newClaim(), newClaim()
	h.claim(a, dedup.StateAcquired)
	h.claim(b, dedup.StateAcquired)
	h.complete(a, "a", nil)
	h.complete(b, "b", nil)
	h.replays(repeatOf(a), "a")
	h.replays(repeatOf(b), "b")
}

func resultIsKeptByteForByte(h harness) {
	everyByte := make([]byte, 256)
	for i := range everyByte {
		everyByte[i] = byte(i)
	}
	want := strings.Repeat(string(everyByte), dedup.DefaultMaxResultBytes/256+8)
	c, buffer := newClaim(), []byte(want)
	h.claim(c, dedup.StateAcquired)
	h.expect("Complete", h.Store.Complete(h.Context(), c, buffer), nil)
	clear(buffer)
	clear(h.claim(repeatOf(c), dedup.StateDone).Result)
	h.replays(repeatOf(c), want)
}

func oneOfManyClaimsWins(h harness) { race(h, newClaim(), repeatOf) }

func oneOfManyTakeOversWins(h harness) {
	c := newClaim()
	c.Lease = short
	h.acquireLease(c)
	h.outwaitShort()
	race(h, c, takeOverOf)
}

func race(h harness, c dedup.Claim, rivalOf func(dedup.Claim) dedup.Claim) {
	var winners atomic.Int32
	var wg sync.WaitGroup
	start := make(chan struct{})
	for range 100 {
		wg.Go(func() {
			rival := rivalOf(c)
			<-start
			record, err := h.Store.Claim(h.Context(), rival)
			switch {
			case err == nil && record.State == dedup.StateAcquired:
				winners.Add(1)
				h.releaseLater(rival)
			case err != nil || record.State != dedup.StateRunning:
				h.Errorf("Claim returned %s, error %v; want StateAcquired or StateRunning", stateNames[record.State], err)
			}
		})
	}
	close(start)
	wg.Wait()
	if n := winners.Load(); n != 1 {
		h.Errorf("%d of 100 simultaneous claims acquired the key; want 1", n)
	}
}

func otherFingerprintIsAMismatch(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.claim(mismatchOf(c), dedup.StateMismatch)
	h.complete(c, "paid", nil)
	if record := h.claim(mismatchOf(c), dedup.StateMismatch); len(record.Result) > 0 {
		h.Error("a mismatch was given the result")
	}
	h.replays(repeatOf(c), "paid")
}

func resentClaimDoesNotConflictWithItself(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.claim(c, dedup.StateAcquired)
	h.complete(c, "paid", nil)
	h.replays(c, "paid")
}

func resentCompleteKeepsTheFirstResult(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.complete(c, "first", nil)
	h.complete(c, "second", nil)
	h.replays(repeatOf(c), "first")
}

func releaseFreesTheKey(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.release(c, nil)
	h.release(c, nil)
	next := mismatchOf(c)
	next.TakeOver = false
	h.claim(next, dedup.StateAcquired)
	_ = h.Store.Release(h.Context(), c) // a late resend
	h.claim(repeatOf(next), dedup.StateRunning)
}

func finishedRecordCannotBeReleasedOrRenewed(h harness) {
	c := newClaim()
	h.claim(c, dedup.StateAcquired)
	h.complete(c, "paid", nil)
	h.release(c, dedup.ErrLeaseLost)
	h.renew(c, dedup.ErrLeaseLost)
	h.replays(repeatOf(c), "paid")
}

func strangerCannotRenewCompleteOrRelease(h harness) {
	c := newClaim()
	stranger := repeatOf(c)
	h.claim(c, dedup.StateAcquired)
	h.renew(stranger, dedup.ErrLeaseLost)
	h.complete(stranger, "wrong", dedup.ErrLeaseLost)
	_ = h.Store.Release(h.Context(), stranger) // an uncommitted record looks absent
	h.claim(stranger, dedup.StateRunning)
	h.complete(c, "paid", nil)
	h.complete(stranger, "wrong", dedup.ErrLeaseLost)
	h.replays(stranger, "paid")
}

func absentRecordCannotBeRenewedOrCompleted(h harness) {
	c := newClaim()
	h.renew(c, dedup.ErrLeaseLost)
	h.complete(c, "paid", dedup.ErrLeaseLost)
	h.claim(repeatOf(c), dedup.StateAcquired)
}

func resultExpires(h harness) {
	c := newClaim()
	c.TTL = short
	h.claim(c, dedup.StateAcquired)
	h.complete(c, "old", nil)
	h.outwaitShort()
	next := mismatchOf(c)
	next.TakeOver = false
	h.claim(next, dedup.StateAcquired)
	h.claim(repeatOf(next), dedup.StateRunning)
	h.complete(next, "new", nil)
	h.replays(repeatOf(next), "new")
}

func resultOutlivesTheLease(h harness) {
	c := newClaim()
	c.Lease = short
	h.claim(c, dedup.StateAcquired)
	h.complete(c, "paid", nil)
	h.outwaitShort()
	h.replays(takeOverOf(c), "paid")
}

func runningRecordOutlivesTheTTL(h harness) {
	c := newClaim()
	c.TTL = short
	h.claim(c, dedup.StateAcquired)
	h.outwaitShort()
	h.claim(repeatOf(c), dedup.StateRunning)
}

func lapsedLeaseIsAbandoned(h harness) {
	c := newClaim()
	c.Lease = short
	h.acquireLease(c)
	h.outwaitShort()
	h.claim(repeatOf(c), dedup.StateAbandoned)
	h.claim(mismatchOf(c), dedup.StateMismatch)
	h.complete(c, "late", nil)
	h.replays(repeatOf(c), "late")
}

func abandonedRecordExpires(h harness) {
	c := newClaim()
	c.Lease, c.TTL = short, short
	h.acquireLease(c)
	h.outwaitShort()
	h.renew(c, dedup.ErrLeaseLost)
	h.complete(c, "late", dedup.ErrLeaseLost)
	h.claim(repeatOf(c), dedup.StateAcquired)
}

func renewExtendsTheLease(h harness) {
	c := newClaim()
	c.Lease = short
	h.acquireLease(c)
	c.Lease = long
	h.renew(c, nil)
	h.outwaitShort()
	h.claim(takeOverOf(c), dedup.StateRunning)
}

// It shortens the expiry, since a check cannot wait to see a longer one.
func renewResetsTheExpiry(h harness) {
	c := newClaim()
	h.acquireLease(c)
	c.Lease, c.TTL = short, short
	h.renew(c, nil)
	h.outwaitShort()
	h.claim(repeatOf(c), dedup.StateAcquired)
}

func renewWithNoLeaseAbandons(h harness) {
	c := newClaim()
	h.acquireLease(c)
	c.Lease = 0
	h.renew(c, nil)
	h.claim(repeatOf(c), dedup.StateAbandoned)
}

func takeOverShutsOutTheOldOwner(h harness) {
	old := newClaim()
	old.Lease = short
	h.acquireLease(old)
	h.outwaitShort()
	heir := takeOverOf(old)
	h.claim(heir, dedup.StateAcquired)
	h.renew(old, dedup.ErrLeaseLost)
	h.complete(old, "old", dedup.ErrLeaseLost)
	h.release(old, dedup.ErrLeaseLost)
	h.claim(old, dedup.StateRunning)
	h.complete(heir, "new", nil)
	h.replays(old, "new")
}
