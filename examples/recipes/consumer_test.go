package recipes_test

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

func consume(ctx context.Context, deliveries <-chan message, billing brace.Policy, handle func(context.Context, message) error) {
	var handlers sync.WaitGroup
	defer handlers.Wait()
	for msg := range deliveries { // The broker's prefetch limit bounds these goroutines.
		handlers.Go(func() {
			ctx := brace.WithIdempotencyKey(brace.Patient(ctx), msg.ID)
			if err := billing.Do(ctx, func(ctx context.Context) error { return handle(ctx, msg) }); err != nil {
				msg.Nack()
			} else {
				msg.Ack()
			}
		})
	}
}

// A broker has at most 100 messages out at once, and gives one up after three deliveries.
type broker struct {
	deliveries chan message
	prefetch   chan struct{}
	unsettled  sync.WaitGroup

	mu          sync.Mutex
	redelivered []string
	slowest     time.Duration // of the messages that were acknowledged
}

type message struct {
	ID        string
	broker    *broker
	published time.Time
	delivery  int
}

func (b *broker) deliver(m message) {
	b.prefetch <- struct{}{}
	b.deliveries <- m
}

func (m message) Ack() {
	m.broker.mu.Lock()
	m.broker.slowest = max(m.broker.slowest, time.Since(m.published))
	m.broker.mu.Unlock()
	<-m.broker.prefetch
	m.broker.unsettled.Done()
}

func (m message) Nack() {
	b := m.broker
	<-b.prefetch
	if m.delivery == 3 {
		b.unsettled.Done()
		return
	}
	b.mu.Lock()
	b.redelivered = append(b.redelivered, m.ID)
	b.mu.Unlock()
	m.delivery++
	b.deliver(m)
}

// publishAndConsume runs a message a second for ten minutes.
func publishAndConsume(t *testing.T, handle func(context.Context, message) error) *broker {
	billing, err := brace.New(brace.Config{Name: "billing"})
	require.NoError(t, err)
	b := &broker{deliveries: make(chan message), prefetch: make(chan struct{}, 100)}
	go func() {
		for i := range 600 {
			b.unsettled.Add(1)
			b.deliver(message{strconv.Itoa(i), b, time.Now(), 1})
			time.Sleep(time.Second)
		}
		b.unsettled.Wait()
		close(b.deliveries)
	}()
	consume(t.Context(), b.deliveries, billing, handle)
	return b
}

var errFailed = errors.New("internal error")

func TestTheConsumerRidesOutAnOutageWithNoRedelivery(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		start := time.Now()
		b := publishAndConsume(t, func(context.Context, message) error {
			if age := time.Since(start); age > time.Minute && age < 6*time.Minute {
				return errFailed
			}
			return nil
		})
		assert.Empty(t, b.redelivered)
		assert.Less(t, b.slowest, 5*time.Minute+10*time.Second)
	})
}

func TestTheConsumerIsNotStalledByAMessageThatAlwaysFails(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b := publishAndConsume(t, func(_ context.Context, m message) error {
			if m.ID == "7" {
				return errFailed
			}
			return nil
		})
		assert.Equal(t, []string{"7", "7"}, b.redelivered)
		assert.Zero(t, b.slowest)
	})
}
