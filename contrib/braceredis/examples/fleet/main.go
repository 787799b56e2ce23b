// Fleet runs eight instances of a service against a dependency that goes down,
// and prints the calls that reach it: one probe for each cool-down, in all.
//
// It needs nothing installed. With -redis it uses that server instead of an
// embedded miniredis.
package main

import (
	"context"
	"crypto/rand"
	"errors"
	"flag"
	"fmt"
	"io"
	"log"
	"os"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceredis"
)

const (
	instances    = 8
	coolDown     = time.Second
	failedProbes = 3
)

func main() {
	addr := flag.String("redis", "", "the `host:port` of a Redis server (default: an embedded one)")
	flag.Parse()
	if err := run(os.Stdout, *addr); err != nil {
		log.Fatal(err)
	}
}

func run(out io.Writer, addr string) error {
	var background sync.WaitGroup
	ctx, cancel := context.WithCancel(context.Background())
	defer background.Wait()
	defer cancel()

	if addr == "" {
		server, err := miniredis.Run()
		if err != nil {
			return err
		}
		defer server.Close()
		addr = server.Addr()
		// miniredis expires keys only when told that time has passed.
		const tick = 10 * time.Millisecond
		background.Go(func() { repeat(ctx, tick, func() { server.FastForward(tick) }) })
	}
	client := redis.NewClient(&redis.Options{Addr: addr, ContextTimeoutEnabled: true})
	defer client.Close()

	name := "example-" + rand.Text() // so that no run finds an earlier one's state
	payments := &dependency{out: out}
	var services []*brace.Dependency
	for i := range instances {
		// The long timeout is for a demonstration on a busy laptop.
		fleet := braceredis.NewFleet(client, braceredis.FleetConfig{Name: name, Timeout: 10 * time.Second})
		defer fleet.Close()
		if err := fleet.View().Err; err != nil {
			return err
		}
		service, err := brace.New(brace.Config{
			Name:    "payments",
			Retry:   brace.RetryConfig{Disabled: true},
			Breaker: brace.BreakerConfig{Fleet: fleet, OpenFor: coolDown, ConsecutiveFailures: 5},
		})
		if err != nil {
			return err
		}
		services = append(services, service)
		call := func(context.Context) error { return payments.serve(i + 1) }
		background.Go(func() { repeat(ctx, 10*time.Millisecond, func() { _ = service.Do(ctx, call) }) })
	}

	payments.fail()
	awaitAll(services, func(s brace.Stats) bool { return s.Refusals > 0 })
	payments.watch()
	awaitAll(services, func(s brace.Stats) bool { return s.State == brace.StateClosed })

	var refusals uint64
	for _, service := range services {
		refusals += service.Stats().Refusals
	}
	payments.say("all %d breakers are closed; they kept %d calls away", instances, refusals)
	return nil
}

func repeat(ctx context.Context, pause time.Duration, do func()) {
	for ; ctx.Err() == nil; time.Sleep(pause) {
		do()
	}
}

func awaitAll(services []*brace.Dependency, ready func(brace.Stats) bool) {
	for _, service := range services {
		for !ready(service.Stats()) {
			time.Sleep(time.Millisecond)
		}
	}
}

// dependency fails until it has been probed failedProbes times.
type dependency struct {
	out io.Writer

	mu            sync.Mutex
	failedAt      time.Time
	down, watched bool
	probes        int
}

func (d *dependency) fail() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.failedAt, d.down = time.Now(), true
	d.say("payments goes down, under calls from %d instances", instances)
}

func (d *dependency) watch() {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.watched = true
	d.say("all %d breakers are open, for %v at a time; every call that gets through is listed", instances, coolDown)
}

func (d *dependency) serve(instance int) error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.down && d.watched {
		d.probes++
		d.down = d.probes <= failedProbes
		d.say("probe from instance %d; payments is up: %v", instance, !d.down)
	}
	if d.down {
		return errors.New("service unavailable")
	}
	return nil
}

func (d *dependency) say(format string, args ...any) {
	fmt.Fprintf(d.out, "%4.1fs  %s\n", time.Since(d.failedAt).Seconds(), fmt.Sprintf(format, args...))
}
