package bracehttp

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"strings"

	"github.com/brace-go/brace"
)

// readAhead reads the start of a successful response inside its attempt, if
// [TransportConfig.ReadAheadBytes] applies. After an error there is no response.
func (a *attempt) readAhead() error {
	if !a.mayReadAhead() {
		return nil
	}
	body := a.resp.Body
	head, err := io.ReadAll(io.LimitReader(body, int64(a.cfg.ReadAheadBytes)))
	if err != nil {
		_ = body.Close()
		a.resp = nil
		return fmt.Errorf("bracehttp: reading the response's body: %w", err)
	}
	a.resp.Body = readAgain(head, body, body)
	return nil
}

// mayReadAhead leaves alone a response that could not be asked for again, or
// that may be waiting for its caller to read or to write.
func (a *attempt) mayReadAhead() bool {
	resp := a.resp
	if a.cfg.ReadAheadBytes == 0 || resp.StatusCode/100 != 2 || resp.Body == http.NoBody {
		return false
	}
	if a.body.once != nil {
		if _, uploaded := a.body.once.sourceWait(); !uploaded {
			return false
		}
	}
	events := strings.HasPrefix(strings.ToLower(resp.Header.Get("Content-Type")), "text/event-stream")
	return a.stream == nil && !events && !shouldRetryIs(resp.Header, "false") &&
		a.safety().repeatable() && !brace.IsAtMostOnce(a.ctx)
}

// readAgain returns a body that starts with the bytes already taken from it.
func readAgain(head []byte, rest io.Reader, body io.Closer) io.ReadCloser {
	return struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), rest), body}
}
