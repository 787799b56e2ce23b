package bracehttp

import (
	"bufio"
	"context"
	"errors"
	"io"
	"net"
	"net/http"
)

// watchedWriter notes whether the answer has begun, and tells onStatus of each
// WriteHeader while the headers can still be changed.
type watchedWriter struct {
	http.ResponseWriter
	onStatus func(status int) // may be nil
	begun    bool
}

func (w *watchedWriter) WriteHeader(status int) {
	if w.onStatus != nil {
		w.onStatus(status)
	}
	w.begun = w.begun || status >= http.StatusOK || status == http.StatusSwitchingProtocols
	w.ResponseWriter.WriteHeader(status)
}

func (w *watchedWriter) Write(p []byte) (int, error) { return w.begin().Write(p) }

func (w *watchedWriter) begin() http.ResponseWriter {
	w.begun = true
	return w.ResponseWriter
}

var problemTimedOut = problem{
	http.StatusGatewayTimeout, "deadline-exceeded",
	"The request ran out of time, and may have taken effect.",
}

// finish follows the handler. If that ran out of time and wrote nothing,
// net/http would send 200 to a caller that may still be listening.
func (w *watchedWriter) finish(ctx context.Context) {
	if !w.begun && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		writeProblem(w.ResponseWriter, problemTimedOut)
	}
}

// Unwrap serves [http.ResponseController]. The methods below serve code that
// asserts an interface instead.
func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watchedWriter) FlushError() error {
	return http.NewResponseController(w.begin()).Flush()
}

func (w *watchedWriter) Flush() { _ = w.FlushError() }

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.begin()).Hijack()
}

// ReadFrom keeps sendfile within reach of io.Copy.
func (w *watchedWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.begin(), r) }

func (w *watchedWriter) WriteString(s string) (int, error) { return io.WriteString(w.begin(), s) }
