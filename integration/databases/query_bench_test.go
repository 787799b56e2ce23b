package databases_test

import (
	"context"
	"database/sql"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// BenchmarkOneRow reads one row by its key on loopback, through a plain DB with a
// context timeout and through a wrapped one with the default chain. The two take
// turns, so that the ratio does not depend on what else the machine does.
//
//	go test -run '^$' -bench OneRow -benchtime 5s
func BenchmarkOneRow(b *testing.B) {
	pg := startPostgres(b)
	for _, s := range []server{postgresServer(b, pg, "pgx"), postgresServer(b, pg, "postgres"), mariaDBServer(b)} {
		d, err := brace.New(brace.Config{Name: "db"})
		require.NoError(b, err)
		pool := open(b, s.driver, s.dsn(s.address, s.create(b)))
		pool.SetMaxOpenConns(4)
		db, query := wrap(b, d, pool), s.bind("SELECT name FROM items WHERE id = ?")
		mustExec(b, pool, createItems, "INSERT INTO items (id, name) VALUES (1, 'pen')")

		b.Run(s.driver, func(b *testing.B) {
			var name string
			read := func(ctx context.Context, db *sql.DB) {
				if err := db.QueryRowContext(ctx, query, 1).Scan(&name); err != nil {
					b.Fatal(err)
				}
			}
			plain := func() {
				ctx, cancel := context.WithTimeout(b.Context(), 5*time.Second)
				defer cancel()
				read(ctx, pool)
			}
			wrapped := func() { read(b.Context(), db) }
			var plainTook, wrappedTook time.Duration
			for b.Loop() {
				plainTook += timeBatch(plain)
				wrappedTook += timeBatch(wrapped)
			}
			b.ReportMetric(0, "ns/op")
			b.ReportMetric(float64(plainTook)/float64(b.N*batch), "plain-ns")
			b.ReportMetric(float64(wrappedTook)/float64(b.N*batch), "wrapped-ns")
			b.ReportMetric(float64(wrappedTook)/float64(plainTook), "wrapped/plain")
			b.ReportMetric(testing.AllocsPerRun(batch, plain), "plain-allocs")
			b.ReportMetric(testing.AllocsPerRun(batch, wrapped), "wrapped-allocs")
		})
	}
}

const batch = 100

func timeBatch(call func()) time.Duration {
	start := time.Now()
	for range batch {
		call()
	}
	return time.Since(start)
}
