// Ratios checks the cost of the hot path against the peers', in one run, and
// exits with status 1 if a limit is exceeded. Run it on an idle machine.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"slices"
	"testing"
	"text/tabwriter"

	"github.com/brace-go/brace/bench/hotpath"
)

// A side is one of hotpath.Successes under some number of callers; 0 means one
// for each core.
type side struct {
	name    string
	callers int
}

type limit struct {
	ours, theirs side
	ratio        float64
	allocs       int64
}

var limits = []limit{
	{side{name: "three/brace"}, side{name: "three/failsafe"}, 1.0 / 8, 0},
	{side{name: "breaker/brace"}, side{name: "breaker/gobreaker"}, 0.5, 0},
	{side{name: "bulkhead/brace"}, side{name: "bulkhead/semaphore"}, 1, 0},
	{side{name: "standard/brace"}, side{name: "standard/failsafe"}, 0.6, 7},
	{side{name: "standard/brace"}, side{name: "timeout/context"}, 1.5, 7},
	{side{"three/brace", 10_000}, side{"three/brace", 10}, 1.25, 0},
	// The runtime's timers and collector slow down with 10,000 goroutines, for anyone.
	{side{"standard/brace", 10_000}, side{"timeout/context", 10_000}, 1.5, 7},
}

func main() {
	rounds := flag.Int("rounds", 11, "how many times to measure each pair")
	flag.Parse()
	if *rounds < 1 {
		log.Fatalf("-rounds is %d; want 1 or more", *rounds)
	}
	testing.Init()

	table := tabwriter.NewWriter(os.Stdout, 0, 0, 2, ' ', 0)
	fmt.Fprintln(table, "cores\tours\tns\tallocs\tagainst\tns\tratio\tat most\t")
	status := 0
	for _, cores := range []int{1, 2} {
		runtime.GOMAXPROCS(cores)
		for _, l := range limits {
			m, verdict := l.measure(*rounds), "ok"
			if m.ratio > l.ratio || m.allocs > l.allocs {
				status, verdict = 1, "REGRESSION"
			}
			fmt.Fprintf(table, "%d\t%v\t%.0f\t%d\t%v\t%.0f\t%.3f\t%.3f\t%s\n",
				cores, l.ours, m.ours, m.allocs, l.theirs, m.theirs, m.ratio, l.ratio, verdict)
		}
	}
	table.Flush()
	os.Exit(status)
}

type medians struct {
	ours, theirs, ratio float64
	allocs              int64
}

// measure alternates the two sides, so that a drift in the machine's speed
// reaches both.
func (l limit) measure(rounds int) (m medians) {
	var ours, theirs, ratios []float64
	for range rounds {
		ourTime, allocs := l.ours.measure()
		theirTime, _ := l.theirs.measure()
		ours, theirs, ratios = append(ours, ourTime), append(theirs, theirTime), append(ratios, ourTime/theirTime)
		m.allocs = max(m.allocs, allocs)
	}
	m.ours, m.theirs, m.ratio = median(ours), median(theirs), median(ratios)
	return m
}

func (s side) measure() (nanoseconds float64, allocs int64) {
	length := "50ms"
	if s.callers > 0 {
		length = "400ms" // so that starting and ending the callers hardly counts
	}
	if err := flag.Set("test.benchtime", length); err != nil {
		log.Fatal(err)
	}
	r := testing.Benchmark(func(b *testing.B) {
		hotpath.Run(b, hotpath.Successes[s.name](hotpath.Watchful), max(s.callers, runtime.GOMAXPROCS(0)), false)
	})
	if r.N == 0 {
		log.Fatalf("a call through %v failed", s)
	}
	return float64(r.T) / float64(r.N), r.AllocsPerOp()
}

func (s side) String() string {
	if s.callers == 0 {
		return s.name
	}
	return fmt.Sprintf("%s, %d callers", s.name, s.callers)
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }
