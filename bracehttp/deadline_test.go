package bracehttp_test

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/iotest"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/bracehttp"
)

// minuteUpload is a body whose first Read takes a minute.
type minuteUpload struct {
	io.Reader
	begun bool
}

func (u *minuteUpload) Read(p []byte) (int, error) {
	if !u.begun {
		u.begun = true
		time.Sleep(time.Minute)
	}
	return u.Reader.Read(p)
}

// uploadThroughEnvoy has a timeout of a second.
func uploadThroughEnvoy(size int, length int64, header ...string) *http.Request {
	r := newRequest(context.Background(), http.MethodPost, "/", &minuteUpload{Reader: strings.NewReader(strings.Repeat("x", size))},
		append(header, envoyTimeout, "1000")...)
	r.ContentLength = length
	return r
}

func underDeadline(cfg bracehttp.DeadlineConfig, r *http.Request, h http.HandlerFunc) (status int) {
	w := httptest.NewRecorder()
	bracehttp.Deadline(cfg)(h).ServeHTTP(w, r)
	return w.Code
}

func TestEnvoysTimeRunsFromTheEndOfTheRequest(t *testing.T) {
	for name, c := range map[string]struct {
		size   int
		length int64
		header []string
	}{
		"short":           {100, 100, nil},
		"long":            {1 << 20, 1 << 20, nil},
		"unknown length":  {100, -1, nil},
		"expects the 100": {100, 100, []string{"Expect", "100-continue"}},
	} {
		synctest.Test(t, func(t *testing.T) {
			end := time.Now().Add(time.Minute + time.Second)
			status := underDeadline(bracehttp.DeadlineConfig{}, uploadThroughEnvoy(c.size, c.length, c.header...),
				func(_ http.ResponseWriter, r *http.Request) {
					ctx, cancel := context.WithCancel(r.Context()) // derived before the upload ends
					defer cancel()
					want := c.length
					if want < 0 {
						want = 1 << 30
					}
					n, _ := io.CopyN(io.Discard, r.Body, want) // sees io.EOF only if the length is unknown
					assert.EqualValues(t, c.size, n, name)
					assert.NoError(t, ctx.Err(), name)
					deadline, _ := ctx.Deadline()
					assert.Equal(t, end, deadline, name)

					<-ctx.Done()
					assert.Equal(t, context.DeadlineExceeded, ctx.Err(), name)
					assert.Equal(t, context.DeadlineExceeded, context.Cause(ctx), name)
				})
			assert.Equal(t, http.StatusGatewayTimeout, status, name)
			assert.Equal(t, end, time.Now(), name)
		})
	}
}

func TestEnvoysTimeBindsAHandlerThatIgnoresAShortBody(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		status := underDeadline(bracehttp.DeadlineConfig{}, uploadThroughEnvoy(100, 100), func(_ http.ResponseWriter, r *http.Request) {
			deadline, _ := r.Context().Deadline()
			assert.Equal(t, time.Second, time.Until(deadline))
			<-r.Context().Done()
		})
		assert.Equal(t, http.StatusGatewayTimeout, status)
	})
}

func TestOtherLimitsIncludeTheUpload(t *testing.T) {
	for _, length := range []int64{100, -1} {
		synctest.Test(t, func(t *testing.T) {
			read := func(_ http.ResponseWriter, r *http.Request) { _, _ = io.Copy(io.Discard, r.Body) }
			assert.Equal(t, 200, underDeadline(bracehttp.DeadlineConfig{}, uploadThroughEnvoy(100, length), read))
			assert.Equal(t, 504, underDeadline(bracehttp.DeadlineConfig{Max: 30 * time.Second}, uploadThroughEnvoy(100, length), read))
			assert.Equal(t, 504, underDeadline(bracehttp.DeadlineConfig{}, uploadThroughEnvoy(100, length, ourTimeout, "30000"), read))
		})
	}
}

func TestEnvoysTimeDoesNotEndATunnel(t *testing.T) {
	for _, r := range []*http.Request{
		newRequest(t.Context(), http.MethodGet, "/", nil, envoyTimeout, "1", "Connection", "Upgrade", "Upgrade", "websocket"),
		newRequest(t.Context(), http.MethodConnect, "/", nil, envoyTimeout, "1"),
	} {
		assert.Equal(t, 101, underDeadline(bracehttp.DeadlineConfig{}, r, func(w http.ResponseWriter, r *http.Request) {
			assert.Equal(t, t.Context(), r.Context(), r.Method)
			w.WriteHeader(http.StatusSwitchingProtocols)
		}))
	}
}

func TestHandlerSeesTheErrorOfABodyThatWasReadAhead(t *testing.T) {
	r := newRequest(t.Context(), http.MethodPost, "/", iotest.TimeoutReader(strings.NewReader("half")), envoyTimeout, "30000")
	r.ContentLength = 8
	assert.Equal(t, 400, underDeadline(bracehttp.DeadlineConfig{}, r, func(w http.ResponseWriter, r *http.Request) {
		body, err := io.ReadAll(r.Body)
		assert.Equal(t, "half", string(body))
		assert.ErrorIs(t, err, iotest.ErrTimeout)
		w.WriteHeader(http.StatusBadRequest)
	}))
}

func TestEnvoysTimeBeginsAfterAStreamedUploadOnTheWire(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		body, send := io.Pipe()
		o := t.serve(bracehttp.Deadline(bracehttp.DeadlineConfig{})(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			select {
			case <-r.Context().Done():
				t.Error("the time ran out during the upload")
			case <-time.After(short):
			}
			_ = send.Close()
			hang(w, r)
		})).ServeHTTP)
		go func() { _, _ = io.WriteString(send, "start") }()
		t.wantProblem(504, "deadline-exceeded", t.post(t.plain(), o.URL, body, envoyTimeout, "1"))
	})
}
