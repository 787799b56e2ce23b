package hotpath

import (
	"context"
	"runtime"
	"sync"
	"testing"
)

// Watchful is the callee of the benchmarks.
func Watchful(ctx context.Context) error {
	select {
	case <-ctx.Done():
		return ctx.Err()
	default:
		return nil
	}
}

// Yielding lets the other callers run, so that all of them are in flight at once.
func Yielding(ctx context.Context) error {
	runtime.Gosched()
	return Watchful(ctx)
}

// Run shares b.N calls among so many goroutines, each with a parent context of
// its own, as each request has. It fails b if a call's result is not the expected.
func Run(b *testing.B, call Callee, callers int, refused bool) {
	b.ReportAllocs()
	var ready, done sync.WaitGroup
	start := make(chan struct{})
	for i := range callers {
		ready.Add(1)
		done.Go(func() {
			ctx, cancel := context.WithCancel(context.Background())
			defer cancel()
			_ = call(ctx) // grows the stack and arms the parent
			ready.Done()
			<-start
			for range (b.N + i) / callers {
				if err := call(ctx); (err != nil) != refused {
					b.Errorf("the call returned %v", err)
					return
				}
			}
		})
	}
	ready.Wait()
	b.ResetTimer()
	close(start)
	done.Wait()
}
