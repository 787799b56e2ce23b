package httpfaults

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/url"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace"
)

// A view is all that a caller can tell of how a request ended.
type view struct {
	Status    int
	Body      string
	Trailer   http.Header
	Do        errorView // the Err of Do's url.Error
	Read      errorView
	ReadAgain errorView // after the end of a whole body
	Close     errorView
}

type errorView struct {
	Text, Type                   string
	Equals, Wraps                []error // of the sentinels
	NetError, Timeout, Temporary bool
}

var errCallers = errors.New("the caller's own error")

var sentinels = []error{
	io.EOF, io.ErrUnexpectedEOF, context.Canceled, context.DeadlineExceeded, http.ErrSchemeMismatch, errCallers,
}

var ports = regexp.MustCompile(`(127\.0\.0\.1|origin\.test):\d+`)

//nolint:errorlint,staticcheck // Callers compare errors, assert their types and ask Temporary.
func viewOfError(err error) (v errorView) {
	if err == nil {
		return v
	}
	v.Text, v.Type = ports.ReplaceAllString(err.Error(), "$1"), fmt.Sprintf("%T", err)
	for _, sentinel := range sentinels {
		if err == sentinel {
			v.Equals = append(v.Equals, sentinel)
		}
		if errors.Is(err, sentinel) {
			v.Wraps = append(v.Wraps, sentinel)
		}
	}
	if network, ok := err.(net.Error); ok {
		v.NetError, v.Timeout, v.Temporary = true, network.Timeout(), network.Temporary()
	}
	return v
}

// look sends req, and calls answered, if it is set, before it reads the body.
func look(c *http.Client, req *http.Request, answered func(*http.Response)) view {
	resp, err := c.Do(req)
	if err != nil {
		return view{Do: viewOfError(err.(*url.Error).Err)} //nolint:errorlint // Do promises this type.
	}
	if answered != nil {
		answered(resp)
	}
	body, err := io.ReadAll(resp.Body)
	var again error
	if err == nil {
		_, again = resp.Body.Read(make([]byte, 1))
	}
	return view{
		Status: resp.StatusCode, Body: string(body), Trailer: resp.Trailer,
		Read: viewOfError(err), ReadAgain: viewOfError(again), Close: viewOfError(resp.Body.Close()),
	}
}

// wantSameError allows only the difference that a write's mark makes: the error is wrapped.
func wantSameError(t *testing.T, plain, got errorView, marked bool, what string) {
	t.Helper()
	if marked && plain.Text != "" {
		plain.Type, plain.Equals = got.Type, nil
		// The wrapper has the methods of any net.Error inside it.
		plain.NetError = plain.NetError || got.NetError
	}
	assert.Equal(t, plain, got, what)
}

// wantSameView is told whether the error of Do, and that of the body, may have a mark.
func wantSameView(t *testing.T, plain, got view, doMarked, readMarked bool, what string) {
	t.Helper()
	wantSameError(t, plain.Do, got.Do, doMarked, what)
	wantSameError(t, plain.Read, got.Read, readMarked, what)
	got.Do, got.Read = plain.Do, plain.Read
	assert.Equal(t, plain, got, what)
}

func TestCallerSeesTheSameOfANetworkFaultThatIsNotRetried(t *testing.T) {
	onBothProtocols(t, func(t *testing.T, http2 bool) {
		for _, tr := range trials(http2) {
			// The other faults race with the request, or are resent, so that two plain clients differ.
			late := tr.stage == atEnd || tr.stage == atResponse
			steady := tr.fault == fails || (tr.fault == closes && !http2)
			if !late || !steady || tr.warm || tr.request.atMostOnce {
				continue
			}
			see := func(c *http.Client) view {
				o := newOrigin(t, http2)
				o.failOnce(tr.stage, tr.fault)
				return look(c, tr.request.build(t.Context(), o.url), nil)
			}
			plain := see(&http.Client{Transport: standardTransport(t)})
			assert.NotEmpty(t, plain.Do.Text+plain.Read.Text, "%+v", tr)
			for name, client := range braceClients {
				got := see(client(t, dependency(t, brace.Config{Timeout: ample, Retry: brace.RetryConfig{Disabled: true}})))
				wantSameView(t, plain, got, tr.request.unsafe(), false, fmt.Sprintf("%s: %+v", name, tr))
			}
		}
	})
}
