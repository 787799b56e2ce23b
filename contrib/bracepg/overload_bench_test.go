package bracepg_test

import (
	"context"
	"database/sql"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracesql"
)

const (
	overloadTimeout        = 5 * time.Second // the default
	connections, queryTime = 8, 40 * time.Millisecond
)

// BenchmarkOverload offers PostgreSQL, through a pool of 8 connections, queries of
// 40 ms: 100 a second for 3 s, and then 400 for 25 s, which is twice its capacity.
// It reports the queries that succeed in the overload as a share of that capacity,
// and their latency in multiples of the median before it. The settled median is of
// the queries that began after three timeouts. The pool is pgx's own, or that of database/sql.
//
//	go test -run '^$' -bench Overload -benchtime 1x
func BenchmarkOverload(b *testing.B) {
	const calm, overload = 3 * time.Second, 25 * time.Second
	dependency := func() brace.Policy {
		d, err := brace.New(brace.Config{Name: "postgres"})
		require.NoError(b, err)
		return d
	}
	for _, client := range []struct {
		name    string
		policy  brace.Policy
		connect func(*testing.B, brace.Policy) (call func() error)
	}{
		{"timeout only", brace.NewTimeout(overloadTimeout), sleepOnPgx},
		{"brace", dependency(), sleepOnPgx},
		{"bracesql", dependency(), sleepOnWrappedDB},
	} {
		b.Run(client.name, func(b *testing.B) {
			call := client.connect(b, client.policy)
			for b.Loop() {
				usual, _, _ := offerQueries(100, calm, call)
				took, settled, inTime := offerQueries(400, overload, call)
				require.NotEmpty(b, usual)
				require.NotEmpty(b, took)
				b.ReportMetric(100*float64(inTime)/(connections*float64(overload/queryTime)), "%capacity")
				b.ReportMetric(float64(took[len(took)/2])/float64(usual[len(usual)/2]), "median/usual")
				if len(settled) > 0 {
					b.ReportMetric(float64(settled[len(settled)/2])/float64(usual[len(usual)/2]), "settled/usual")
				}
				b.ReportMetric(float64(took[len(took)*99/100])/float64(usual[len(usual)/2]), "p99/usual")
			}
			b.ReportMetric(0, "ns/op")
		})
	}
}

func sleepOnPgx(b *testing.B, p brace.Policy) func() error {
	db := newDatabase(b, "pool_min_conns=8", "pool_max_conns=8")
	return func() error {
		return p.Do(b.Context(), func(ctx context.Context) error {
			_, err := db.Exec(ctx, "SELECT pg_sleep($1)", queryTime.Seconds())
			return err
		})
	}
}

func sleepOnWrappedDB(b *testing.B, p brace.Policy) func() error {
	pool, err := sql.Open("pgx", newDatabase(b).url)
	require.NoError(b, err)
	pool.SetMaxOpenConns(connections)
	pool.SetMaxIdleConns(connections)
	db := bracesql.Wrap(p, pool)
	b.Cleanup(func() { _ = db.Close() })
	return func() error {
		return db.QueryRowContext(b.Context(), "SELECT pg_sleep($1)", queryTime.Seconds()).Scan(new(string))
	}
}

// offerQueries makes calls at Poisson times, however earlier ones fare. It returns the
// sorted latencies of the successes and of the settled ones, and how many ended within length.
func offerQueries(rate float64, length time.Duration, call func() error) (took, settled []time.Duration, inTime int) {
	var mu sync.Mutex
	var calls sync.WaitGroup
	random, began := rand.New(rand.NewPCG(1, 1)), time.Now()
	for due := time.Duration(0); due < length; due += time.Duration(random.ExpFloat64() / rate * float64(time.Second)) {
		time.Sleep(due - time.Since(began))
		calls.Go(func() {
			if call() != nil {
				return
			}
			ended := time.Since(began)
			mu.Lock()
			defer mu.Unlock()
			took = append(took, ended-due)
			if due > 3*overloadTimeout {
				settled = append(settled, ended-due)
			}
			if ended < length {
				inTime++
			}
		})
	}
	calls.Wait()
	slices.Sort(took)
	slices.Sort(settled)
	return took, settled, inTime
}
