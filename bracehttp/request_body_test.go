package bracehttp_test

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"testing/iotest"
	"testing/synctest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

func echo(w http.ResponseWriter, r *http.Request) {
	body, _ := io.ReadAll(r.Body)
	_, _ = w.Write(body)
}

func readOnce(s string) *closeCounter { return &closeCounter{Reader: strings.NewReader(s)} }

func (t *wire) wantClosedOnce(body *closeCounter) {
	t.Helper()
	eventually(t, func() bool { return body.closes.Load() > 0 })
	assert.EqualValues(t, 1, body.closes.Load())
}

func TestRetrySendsTheSameBody(t *testing.T) {
	text := strings.Repeat("amount=10&", 20_000)
	onBothProtocols(t, func(t *wire) {
		t.run("with GetBody", func(t *wire) {
			o := t.serve(answer(429), answer(429), echo)
			assert.Equal(t, text, t.post(t.defaultClient(), o.URL, strings.NewReader(text)).body)
		})
		t.run("read once", func(t *wire) {
			o, body := t.serve(answer(429), answer(429), echo), readOnce(text)
			assert.Equal(t, text, t.post(t.defaultClient(), o.URL, body).body)
			t.wantClosedOnce(body)
		})
	})
}

func TestBodyOverTheReplayLimitIsSentOnce(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		for _, c := range []struct {
			body          string
			contentLength int64
			status        int
		}{{"1234", 0, 200}, {"1234", 4, 200}, {"12345", 0, 429}, {"12345", 5, 429}} {
			o, body := t.serve(answer(429), echo), readOnce(c.body)
			req := newRequest(t.Context(), http.MethodPost, o.URL, body)
			req.ContentLength = c.contentLength

			t.wantStatus(c.status, fetch(t.clientWith(dependency(t, brace.Config{}), bracehttp.TransportConfig{MaxReplayBytes: 4}), req))
			t.wantClosedOnce(body)
		}
	})
}

// Attempts fail after reading any part of the body, in reads of any size.
func TestEveryAttemptReadsTheBodyFromItsStart(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 500 {
		text := make([]byte, 1+random.IntN(200))
		for i := range text {
			text[i] = byte(random.Uint32())
		}
		limit, attempts, furthest := 1+random.IntN(250), 0, 0
		var earlier io.Reader
		base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			defer req.Body.Close()
			if earlier != nil {
				_, err := earlier.Read(make([]byte, 1))
				require.ErrorIs(t, err, http.ErrBodyReadAfterClose, "an attempt that is over takes nothing from the next")
			}
			earlier = req.Body
			require.LessOrEqual(t, furthest, limit, "retried although more was read than may be kept")
			n := random.IntN(len(text) + 1)
			got, err := io.ReadAll(iotest.HalfReader(io.LimitReader(req.Body, int64(n))))
			require.NoError(t, err)
			require.Equal(t, text[:n], got)
			attempts, furthest = attempts+1, max(furthest, n)
			return nil, syscall.ECONNRESET
		})
		body := &closeCounter{Reader: iotest.HalfReader(bytes.NewReader(text))}
		transport := bracehttp.NewTransport(dependency(t, brace.Config{}), bracehttp.TransportConfig{Base: base, MaxReplayBytes: limit})

		got := fetch(&http.Client{Transport: transport}, newRequest(t.Context(), http.MethodPut, "http://origin.test", body))
		assert.ErrorIs(t, got.err, syscall.ECONNRESET)
		assert.True(t, attempts == 3 || furthest > limit, "gave up although the body was kept")
		assert.EqualValues(t, 1, body.closes.Load())
	}
}

// filler is an endless body that costs nothing to read.
type filler struct{}

func (filler) Read(p []byte) (int, error) { return len(p), nil }

func allocatedBy(f func()) uint64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

func TestHugeUploadIsSentOnceInConstantMemory(t *testing.T) {
	upload := func(t *wire, c *http.Client, url string, size int64) {
		allocated := allocatedBy(func() {
			got := t.post(c, url, io.LimitReader(filler{}, size))
			t.wantStatus(429, got)
			assert.Equal(t, strconv.FormatInt(size, 10), got.header.Get("Received"))
		})
		assert.Less(t, allocated, uint64(32<<20))
	}
	count := func(w http.ResponseWriter, r *http.Request) {
		n, _ := io.Copy(io.Discard, r.Body)
		w.Header().Set("Received", strconv.FormatInt(n, 10))
		w.WriteHeader(http.StatusTooManyRequests)
	}
	t.Run("2 GB", func(test *testing.T) {
		t, dep := newWire(test, 1), dependency(test, brace.Config{})
		upload(t, t.clientWith(dep, bracehttp.TransportConfig{Base: handlerAsBase(count)}), "http://origin.test", 2<<30)
		assert.EqualValues(t, 1, dep.Stats().Attempts)
	})
	onBothProtocols(t, func(t *wire) {
		o := t.serve(count)
		got := t.post(t.defaultClient(), o.URL, io.LimitReader(filler{}, 8<<20))
		assert.Equal(t, "8388608", got.header.Get("Received"))
		assert.Equal(t, 1, o.requests())
	})
}

func TestStalledUploadEndsWithItsTimeout(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		source, producer := io.Pipe()
		got := t.post(t.client(dependency(t, brace.Config{Timeout: short})), t.serve(hang).URL, source)
		assert.ErrorIs(t, got.err, brace.ErrTimeout)

		eventually(t, func() bool {
			_, err := producer.Write(nil)
			return errors.Is(err, io.ErrClosedPipe)
		})
	})
}

// stalledInbound is like a server's request body, whose Close waits for its Read.
type stalledInbound struct{ reading, resume, closed chan struct{} }

func (b stalledInbound) Read([]byte) (int, error) {
	close(b.reading)
	<-b.resume
	return 0, io.EOF
}

func (b stalledInbound) Close() error {
	<-b.resume
	close(b.closed)
	return nil
}

func TestEarlyAnswerDoesNotWaitForAStalledUpload(t *testing.T) {
	synctest.Test(t, func(test *testing.T) {
		t, dep := newWire(test, 1), dependency(test, brace.Config{})
		body := stalledInbound{make(chan struct{}), make(chan struct{}), make(chan struct{})}
		base := roundTripFunc(func(req *http.Request) (*http.Response, error) {
			go func() { _, _ = io.Copy(io.Discard, req.Body) }()
			<-body.reading
			return &http.Response{StatusCode: http.StatusTooManyRequests}, nil
		})
		t.wantStatus(429, t.post(t.clientWith(dep, bracehttp.TransportConfig{Base: base}), "http://origin.test", body))
		assert.EqualValues(t, 1, dep.Stats().Attempts)
		close(body.resume)
		<-body.closed
	})
}

func TestRequestBodyCanWaitForTheResponse(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(func(w http.ResponseWriter, r *http.Request) {
			assert.NoError(t, http.NewResponseController(w).EnableFullDuplex())
			beginThen(200, echo)(w, r)
		})
		source, producer := io.Pipe()
		resp, err := t.defaultClient().Do(newRequest(t.Context(), http.MethodPost, o.URL, source))
		require.NoError(t, err)
		defer resp.Body.Close()

		_, err = io.WriteString(producer, ", then more")
		require.NoError(t, errors.Join(err, producer.Close()))
		body, err := io.ReadAll(resp.Body)
		assert.NoError(t, err)
		assert.Equal(t, "start, then more", string(body))
	})
}

func TestBrokenRequestBodyIsTheCallersFault(t *testing.T) {
	errDisk := errors.New("disk failed")
	onBothProtocols(t, func(t *wire) {
		t.run("Read", func(t *wire) {
			dep := dependency(t, brace.Config{SendKeys: true})
			got := t.post(t.client(dep), t.serve(hang).URL, io.MultiReader(strings.NewReader("start"), iotest.ErrReader(errDisk)))
			assert.ErrorIs(t, got.err, errDisk)
			assert.EqualValues(t, 1, dep.Stats().Attempts)
			assert.Zero(t, dep.Stats().Failures)
		})
		t.run("Read, with a GetBody", func(t *wire) {
			dep, req := dependency(t, brace.Config{}), newRequest(t.Context(), http.MethodPut, t.serve(hang).URL, nil)
			req.GetBody = func() (io.ReadCloser, error) {
				return io.NopCloser(io.MultiReader(strings.NewReader("start"), iotest.ErrReader(errDisk))), nil
			}
			req.Body, _ = req.GetBody()
			assert.ErrorIs(t, fetch(t.client(dep), req).err, errDisk)
			assert.EqualValues(t, 1, dep.Stats().Attempts)
			assert.Zero(t, dep.Stats().Failures)
		})
		t.run("GetBody", func(t *wire) {
			o := t.serve(answer(429))
			req := newRequest(t.Context(), http.MethodPost, o.URL, strings.NewReader("amount=10"))
			req.GetBody = func() (io.ReadCloser, error) { return nil, errDisk }

			got := fetch(t.defaultClient(), req)
			assert.ErrorIs(t, got.failure, errDisk)
			assert.False(t, brace.NotSent(got.failure))
			assert.Equal(t, 1, o.requests())
		})
	})
}

func TestRefusedRequestHasItsBodyClosed(test *testing.T) {
	t, dep := newWire(test, 1), dependency(test, brace.Config{})
	dep.Breaker().ForceOpen()
	for _, getBody := range []func() (io.ReadCloser, error){nil, func() (io.ReadCloser, error) { return http.NoBody, nil }} {
		body := readOnce("amount=10")
		req := newRequest(t.Context(), http.MethodPost, t.serve(echo).URL, body)
		req.GetBody = getBody

		err := fetch(t.client(dep), req).err
		assert.ErrorIs(t, err, brace.ErrBreakerOpen)
		assert.True(t, brace.NotSent(err))
		t.wantClosedOnce(body)
	}
}

func TestPolicyThatIgnoresVerdictsNeverSendsASpentBody(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o := t.serve(answer(503), echo)
		got := t.post(t.clientWith(runTwice, bracehttp.TransportConfig{MaxReplayBytes: 2}), o.URL, readOnce("amount=10"))
		assert.ErrorContains(t, got.err, "raise MaxReplayBytes")
		assert.Equal(t, 1, o.requests())
	})
}
