package bracehttp

import (
	"bufio"
	"io"
	"net"
	"net/http"
)

// watchedWriter tells onStatus of each WriteHeader, while the headers can still
// be changed. All else goes straight through.
type watchedWriter struct {
	http.ResponseWriter
	onStatus func(status int)
}

func (w *watchedWriter) WriteHeader(status int) {
	w.onStatus(status)
	w.ResponseWriter.WriteHeader(status)
}

// Unwrap serves [http.ResponseController]. The methods below serve code that
// asserts an interface instead.
func (w *watchedWriter) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *watchedWriter) FlushError() error {
	return http.NewResponseController(w.ResponseWriter).Flush()
}

func (w *watchedWriter) Flush() { _ = w.FlushError() }

func (w *watchedWriter) Hijack() (net.Conn, *bufio.ReadWriter, error) {
	return http.NewResponseController(w.ResponseWriter).Hijack()
}

// ReadFrom keeps sendfile within reach of io.Copy.
func (w *watchedWriter) ReadFrom(r io.Reader) (int64, error) { return io.Copy(w.ResponseWriter, r) }
