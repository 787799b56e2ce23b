// Package crashtest sends keyed charges to server processes, kills the
// processes at random meanwhile, and reports what ran and what clients were told.
//
// The servers are the test binary itself, whose TestMain calls [ServeIfChild].
package crashtest

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
)

const (
	servers      = 4
	copies       = 3  // of each charge, sent at once to different servers
	keysInFlight = 48 // enough to keep every server in the middle of a charge
	kills        = 25
	aimedKills   = 5 // of those, so that a slow machine cannot make them all miss
)

// Report is what happened in a [Run].
type Report struct {
	// Charges has every key that was sent.
	Charges map[string]*Charge
	// KillsMidCharge counts the kills that struck after a charge had been made
	// and before its handler returned.
	KillsMidCharge int
}

// Charge is what happened to one key.
type Charge struct {
	// Made has the receipt of each time that a server made the charge. It comes
	// from a file, which no store can affect.
	Made []string
	// Interrupted says that a server made the charge and died in the handler.
	Interrupted bool
	// Confirmed has the receipt of each copy that was answered with success.
	Confirmed []string
	// Unknown counts the copies that were told that the outcome is unknown.
	Unknown int
}

// Run sends each of so many charges three times at once, to four servers that
// get setting. Each copy is repeated until its answer is final. Run fails the
// test unless some kills landed in the middle of a charge.
func Run(t *testing.T, charges int, setting string) *Report {
	t.Helper()
	if runtime.GOOS == "windows" {
		t.Skip("a server process cannot inherit its socket on Windows")
	}
	journalPath := filepath.Join(t.TempDir(), "journal")
	fleet := make([]*server, servers)
	for i := range fleet {
		fleet[i] = startServer(t, journalVar+"="+journalPath, settingVar+"="+setting)
	}
	client := newClient(fleet)
	defer client.http.CloseIdleConnections()

	var wg sync.WaitGroup
	defer wg.Wait()
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	random := rand.New(rand.NewPCG(1, 2))
	killAt := random.Perm(charges)[:kills]
	answers := make([][copies]answer, charges)
	inFlight := make(chan struct{}, keysInFlight*copies)
	for n := range charges {
		if kill := slices.Index(killAt, n); kill >= 0 {
			victim := fleet[random.IntN(servers)]
			if kill < aimedKills {
				sendFatalCharge(ctx, victim, strconv.Itoa(n))
			}
			victim.killAndRestart(t)
		}
		for i := range copies {
			inFlight <- struct{}{}
			wg.Go(func() {
				answers[n][i] = client.charge(ctx, strconv.Itoa(n), n+i)
				<-inFlight
			})
		}
	}
	wg.Wait()
	for _, s := range fleet {
		s.kill(t)
	}

	report := tally(t, answers)
	report.readJournal(t, journalPath)
	report.log(t)
	require.Positive(t, report.KillsMidCharge, "no kill landed in the middle of a charge, so the run proves nothing")
	return report
}

func tally(t *testing.T, answers [][copies]answer) *Report {
	t.Helper()
	report := &Report{Charges: make(map[string]*Charge, len(answers))}
	for n := range answers {
		c := &Charge{}
		report.Charges[strconv.Itoa(n)] = c
		for _, a := range answers[n] {
			require.NoError(t, a.err, "charge %d", n)
			if a.unknown {
				c.Unknown++
			} else {
				c.Confirmed = append(c.Confirmed, a.receipt)
			}
		}
	}
	return report
}

func (r *Report) log(t *testing.T) {
	t.Helper()
	var interrupted, repeated, unknown int
	for _, c := range r.Charges {
		if c.Interrupted {
			interrupted++
		}
		if len(c.Made) > 1 {
			repeated++
		}
		if c.Unknown > 0 {
			unknown++
		}
	}
	t.Logf("%d of %d kills landed mid-charge; of %d charges, %d were interrupted, %d ran again and %d have an unknown outcome",
		r.KillsMidCharge, kills, len(r.Charges), interrupted, repeated, unknown)
}

// RequireAtMostOnce checks the promise of a store with leases: no charge was
// made twice, a confirmed one was made, and an interrupted one was reported as
// unknown to every client.
func (r *Report) RequireAtMostOnce(t require.TestingT) {
	confirmed := 0
	for key, c := range r.Charges {
		require.LessOrEqual(t, len(c.Made), 1, "the times that charge %s was made", key)
		for _, receipt := range c.Confirmed {
			require.Contains(t, c.Made, receipt, "the receipts of charge %s", key)
		}
		if c.Interrupted {
			require.Equal(t, copies, c.Unknown, "the copies of interrupted charge %s that were told so", key)
		}
		if c.Unknown == 0 {
			confirmed++
		}
	}
	require.Greater(t, confirmed, len(r.Charges)/2, "the charges that were confirmed")
}
