package bracedebug_test

import (
	"context"
	"errors"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// leaveAfter starts a call whose caller cancels it after a while.
func (s service) leaveAfter(patience time.Duration, p brace.Policy, fn func(context.Context) error) {
	ctx, cancel := context.WithCancel(s.Context())
	time.AfterFunc(patience, cancel)
	go func() { _ = p.Do(ctx, fn) }()
}

func TestAHangShowsThoughCallersCancelFirst(t *testing.T) {
	ownError := func(ctx context.Context) error { <-ctx.Done(); return errors.New("canceling statement") }
	for name, tc := range map[string]struct {
		usual, patience time.Duration // With no usual time, it hangs from the start.
		fn              func(context.Context) error
	}{
		"after answers":               {20 * time.Millisecond, time.Second, hang},
		"from the start":              {0, time.Second, hang},
		"with hasty callers":          {0, 10 * time.Millisecond, hang},
		"sooner than it used to take": {2 * time.Second, time.Second, hang},
		"with a driver's own error":   {20 * time.Millisecond, time.Second, ownError},
	} {
		for _, cfg := range []brace.Config{{}, sturdy} {
			withService(t, func(s service) {
				well, hung := s.dependency("a-well", cfg), s.dependency("z-hung", cfg)
				if tc.usual > 0 {
					s.call(hung, 10, take(tc.usual))
				}
				began := time.Now()
				every(200*time.Millisecond, 90*time.Second, func(int) {
					s.call(well, 1, succeed)
					s.leaveAfter(tc.patience, hung, tc.fn)
				})

				got := s.worst()
				assert.Equal(s, "z-hung failing", got.Name+" "+got.Health, name)
				assert.Equal(s, []string{"100% of calls hung until their callers gave up."}, got.Why, name)
				require.NotNil(s, got.Incident, name)
				assert.WithinDuration(s, began, got.Incident.Began, 10*time.Second, name)
			})
		}
	}
}

func TestAHangOfSomeCallsShows(t *testing.T) {
	withService(t, func(s service) {
		search := s.dependency("search", brace.Config{})
		every(time.Second, 30*time.Second, func(int) {
			s.call(search, 3, take(20*time.Millisecond))
			s.leaveAfter(50*time.Millisecond, search, hang)
		})
		assert.Equal(s, []string{"25% of calls hung until their callers gave up."}, s.worst().Why)
	})
}

func TestCallersThatChangeTheirMindsAreNoHang(t *testing.T) {
	withService(t, func(s service) {
		search := s.dependency("search", brace.Config{})
		gone, cancel := context.WithCancel(s.Context())
		cancel()
		every(time.Second, 30*time.Second, func(int) {
			s.call(search, 1, take(300*time.Millisecond))
			for range 4 {
				s.leaveAfter(200*time.Millisecond, search, hang)
			}
			_ = search.Do(gone, hang)
		})
		assert.Equal(s, "ok", s.worst().Health)
		assert.Equal(s, 120, s.worst().Recent.Cancelled)
	})
}

func TestAHangShowsBeforeAnyCallHasEnded(t *testing.T) {
	for _, cfg := range []brace.Config{{Timeout: time.Hour}, {DisableTimeout: true}} {
		withService(t, func(s service) {
			for _, p := range []brace.Policy{s.dependency("reports", cfg), s.group("tenants", cfg).For("a")} {
				s.call(p, 1, succeed)
				go s.call(p, 1, hang)
			}
			time.Sleep(5 * time.Second)
			assert.Equal(s, "ok", s.worst().Health)
			time.Sleep(3*time.Minute - 5*time.Second)
			for _, got := range s.statuses("") {
				assert.Equal(s, "failing", got.Health)
				assert.Equal(s, []string{"Calls hang: none in flight has been answered since 00:00:00\u00a0UTC, for 3\u00a0min."}, got.Why)
			}
		})
	}
}

func TestSlowWorkAndOpenStreamsAreNoHang(t *testing.T) {
	withService(t, func(s service) {
		_, release, err := brace.Open(s.Context(), s.group("feeds", brace.Config{Timeout: time.Hour}).For("a"), func(context.Context) (int, error) { return 0, nil })
		require.NoError(s, err)
		defer release()
		model := s.dependency("model", brace.Config{Timeout: 5 * time.Minute})
		s.call(model, 1, take(time.Minute))
		go s.call(model, 1, hang)
		time.Sleep(90 * time.Second)
		assert.Empty(s, s.worst().Why)
	})
}

func TestPatientCallsThatGetNowhereAreNotIdle(t *testing.T) {
	for name, fn := range map[string]func(context.Context) error{"errors": fail, "timeouts": hang} {
		withService(t, func(s service) {
			s.call(s.dependency("accounts", brace.Config{}), 1, succeed)
			queue := s.dependency("queue", brace.Config{Idempotent: true})
			s.call(queue, 10, succeed)
			end := time.Now().Add(3 * time.Minute)
			done := make(chan error, 1)
			go func() {
				done <- queue.Do(brace.Patient(s.Context()), func(ctx context.Context) error {
					if time.Now().Before(end) {
						return fn(ctx)
					}
					return nil
				})
			}()
			time.Sleep(2 * time.Second)
			assert.NotEqual(s, "failing", s.worst().Health, name)

			for _, wait := range []time.Duration{40 * time.Second, 2 * time.Minute} {
				time.Sleep(wait)
				assert.Regexp(s, `failing queue .* Calls keep trying: \d+ attempts have failed since 00:00:00 UTC, and none has succeeded`, s.text(""), name)
				assert.NotContains(s, s.text(""), "Calls succeed", name)
			}

			assert.NoError(s, <-done, name)
			assert.NotContains(s, s.text(""), "keep trying", name)
		})
	}
}
