// Batch runs 400 jobs from 200 goroutines against an API on loopback. The client
// is not told the API's quota, and the API restarts halfway. Every job is done,
// and none twice.
package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net/http"
	"os"
	"sync"
	"time"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

const (
	jobs     = 400
	workers  = 200
	quota    = 50 // requests a second, which only the API knows
	downTime = time.Second
)

func main() {
	if err := run(context.Background(), os.Stdout); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, out io.Writer) error {
	api, err := startAPI(quota)
	if err != nil {
		return err
	}
	defer api.stop()

	dep, err := brace.New(brace.Config{Name: "api", Timeout: 5 * time.Second, SendKeys: true})
	if err != nil {
		return err
	}
	client := bracehttp.NewClient(dep)
	defer client.CloseIdleConnections()

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	start, results := time.Now(), runJobs(ctx, client, "http://"+api.addr)
	var errs []error
	for err := range results {
		errs = append(errs, err)
		if len(errs)%50 == 0 {
			stats := dep.Stats()
			fmt.Fprintf(out, "%5.1fs  %3d ended  %3d waiting  pace %3.0f/s\n", time.Since(start).Seconds(), len(errs), stats.Waiting, stats.Pace)
		}
		if len(errs) == jobs/2 {
			fmt.Fprintf(out, "        The API restarts, and is down for %v.\n", downTime)
			api.stop()
			time.Sleep(downTime)
			if err := api.start(); err != nil {
				return err
			}
		}
	}

	// The bucket is full at the start, and keeps what it earns while the API is down.
	least := float64(jobs-quota) / quota
	t := api.tally()
	fmt.Fprintf(out, "%d of %d jobs done, %d twice, in %.1fs; the quota allows no less than %.1fs.\n", t.jobs, jobs, t.twice, time.Since(start).Seconds(), least)
	fmt.Fprintf(out, "%d of %d requests got 429 (%.0f%%).\n", t.throttled, t.requests, 100*float64(t.throttled)/float64(t.requests))
	return errors.Join(errs...)
}

// runJobs returns each job's error as it ends, and closes the channel after the last.
func runJobs(ctx context.Context, client *http.Client, url string) <-chan error {
	ctx = brace.Patient(ctx)
	results := make(chan error, jobs)
	var running sync.WaitGroup
	for worker := range workers {
		running.Go(func() {
			for job := worker; job < jobs; job += workers {
				results <- post(ctx, client, fmt.Sprintf("%s/jobs/%d", url, job))
			}
		})
	}
	go func() {
		running.Wait()
		close(results)
	}()
	return results
}

func post(ctx context.Context, client *http.Client, url string) error {
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, nil)
	if err != nil {
		return err
	}
	resp, err := client.Do(req)
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	return bracehttp.ResponseError(resp)
}
