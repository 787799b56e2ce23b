package braceredis_test

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"os/exec"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

const (
	processVar      = "BRACE_FLEET_PROCESS" // the dependency's URL, then Redis's addresses
	processCoolDown = 100 * time.Millisecond
	coolDowns       = 20
)

func TestEightProcessesSendOneProbeInEachOfTwentyCoolDowns(t *testing.T) {
	if args := strings.Fields(os.Getenv(processVar)); len(args) > 0 {
		runFleetProcess(t, args[0], args[1:])
		return
	}
	t.Parallel()
	for name, start := range map[string]func(*testing.T) []string{
		"one node": func(t *testing.T) []string { return []string{redistest.Start(t).Addr} },
		"cluster":  func(t *testing.T) []string { return redistest.StartCluster(t).Addrs },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			addrs := start(t)
			dependency := &probeCounter{t: t, redis: patientClient(t, addrs)}
			server := httptest.NewServer(dependency)
			t.Cleanup(server.Close)
			var processes []*bufio.Scanner
			for range 8 {
				processes = append(processes, startFleetProcess(t, server.URL, addrs))
			}

			expectLine(t, processes, "joined")
			dependency.set(&dependency.down)
			expectLine(t, processes, "refused")
			dependency.set(&dependency.counting) // no call from before the opening is left
			expectLine(t, processes, "closed")

			probes := dependency.counted()
			require.Len(t, probes, coolDowns+1)
			for i, p := range probes[1:] {
				assert.Greater(t, p.round, probes[i].round, "two probes in one round")
				// Redis's clock is read in whole milliseconds.
				assert.GreaterOrEqual(t, p.began.Sub(probes[i].ended), processCoolDown-2*time.Millisecond)
			}
		})
	}
}

// probeCounter is a dependency that goes down, and recovers after it has counted
// a call for each cool-down.
type probeCounter struct {
	t     *testing.T
	redis redis.UniversalClient

	mu             sync.Mutex
	down, counting bool
	probes         []*countedProbe
}

type countedProbe struct {
	round        int64
	began, ended time.Time
}

func (d *probeCounter) set(flag *bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*flag = true
}

func (d *probeCounter) counted() []*countedProbe {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.probes
}

func (d *probeCounter) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	p := &countedProbe{began: time.Now()}
	d.mu.Lock()
	counted := d.down && d.counting
	if counted {
		d.probes = append(d.probes, p)
		d.down = len(d.probes) <= coolDowns
	}
	down := d.down
	d.mu.Unlock()

	if counted {
		round, err := d.redis.HGet(r.Context(), stateKey, "round").Int64()
		assert.NoError(d.t, err)
		time.Sleep(20 * time.Millisecond) // time for a rival probe to arrive
		d.mu.Lock()
		p.round, p.ended = round, time.Now()
		d.mu.Unlock()
	}
	if down {
		w.WriteHeader(http.StatusServiceUnavailable)
	}
}

// patientClient is for one node or a Cluster, on a machine that may stall.
func patientClient(t *testing.T, addrs []string) redis.UniversalClient {
	client := redis.NewUniversalClient(&redis.UniversalOptions{Addrs: addrs, DialTimeout: time.Minute, ReadTimeout: time.Minute})
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func startFleetProcess(t *testing.T, url string, addrs []string) (stdout *bufio.Scanner) {
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^"+test+"$", "-test.timeout=2m")
	cmd.Env, cmd.Stderr = append(os.Environ(), processVar+"="+url+" "+strings.Join(addrs, " ")), os.Stderr
	out, err := cmd.StdoutPipe()
	require.NoError(t, err)
	_, err = cmd.StdinPipe() // its end tells the process that its parent is gone
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	t.Cleanup(func() { _ = cmd.Wait() })
	return bufio.NewScanner(out)
}

func expectLine(t *testing.T, processes []*bufio.Scanner, want string) {
	t.Helper()
	for _, p := range processes {
		require.True(t, p.Scan(), "a process ended before it said %q", want)
		require.Equal(t, want, p.Text())
	}
}

// runFleetProcess keeps two callers busy, and prints how far they have come.
func runFleetProcess(t *testing.T, url string, addrs []string) {
	in := newInstance(t, patientClient(t, addrs),
		braceredis.FleetConfig{PollInterval: 25 * time.Millisecond, Timeout: time.Minute},
		brace.BreakerConfig{OpenFor: processCoolDown, ProbeTimeout: time.Minute})
	require.NoError(t, in.fleet.View().Err)
	fmt.Println("joined")

	get := func(context.Context) error {
		resp, err := http.Get(url)
		if err != nil {
			return err
		}
		defer resp.Body.Close()
		if resp.StatusCode != http.StatusOK {
			return errDown
		}
		return nil
	}
	callUntil := func(done func(fleetOpen bool, err error) bool) {
		var callers sync.WaitGroup
		for range 2 {
			callers.Go(func() {
				for !done(in.fleet.View().State == brace.StateOpen, in.call(get)) {
					time.Sleep(5 * time.Millisecond)
				}
			})
		}
		callers.Wait()
	}
	go func() {
		callUntil(func(fleetOpen bool, err error) bool { return fleetOpen && brace.NotSent(err) })
		fmt.Println("refused")
		callUntil(func(fleetOpen bool, err error) bool { return !fleetOpen && err == nil })
		fmt.Println("closed")
	}()
	_, _ = io.Copy(io.Discard, os.Stdin)
	os.Exit(1)
}
