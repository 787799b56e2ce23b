package bracehttp

import (
	"cmp"
	"errors"
	"net"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/brace-go/brace"
)

// TransportConfig configures a [Transport].
type TransportConfig struct {
	// Base sends each attempt. Default: an [http.Transport] of its own, set up
	// like net/http's, except that it keeps up to 100 idle connections a host and
	// 1,000 in all, and tries a host's other addresses when the first is slow.
	//
	// The Base may find GetBody unset on a write. See [Transport] for why, and for
	// what a Base needs in order to be healed.
	Base http.RoundTripper `json:"-" yaml:"-"`
	// ConnectTimeout bounds the default Base's dial, and again its TLS handshake.
	// A Base of your own has its own settings. Default: net/http's 30 s and 10 s,
	// so that it is usually the policy's timeout that ends the wait.
	ConnectTimeout time.Duration `json:"connect_timeout" yaml:"connect_timeout"`

	// RetryStatuses are retried if the request is safe to repeat; an empty list
	// that is not nil means none. 429 is retried whatever the request.
	// Default 408, 502, 503, 504 and 529, with which some APIs say "overloaded".
	RetryStatuses []int `json:"retry_statuses" yaml:"retry_statuses"`
	// Classify has the last word on every attempt, successful ones too. It
	// returns the attempt's Verdict, changed or not. Default: the retry table.
	Classify func(Attempt) brace.Verdict `json:"-" yaml:"-"`
	// Hedger races a second copy against a slow GET, HEAD, OPTIONS or TRACE, unless
	// it is a stream or an upgrade, or has a body that can be read only once.
	// Default: no hedging.
	Hedger *brace.Hedger `json:"-" yaml:"-"`
	// GroupKey picks a request's member, in [NewGroupTransport]. Default: the
	// URL's host in lower case, with its port unless that is the scheme's own.
	GroupKey func(*http.Request) string `json:"-" yaml:"-"`

	// KeyHeader carries the idempotency key. Default Idempotency-Key. Whatever it
	// is, a request that has Idempotency-Key or X-Idempotency-Key is safe to
	// repeat, as it is in net/http.
	KeyHeader string `json:"key_header" yaml:"key_header"`
	// DisableTimeLeft leaves out X-Request-Timeout-Ms. Default: each attempt
	// tells the server how long it has, in whole milliseconds and never as 0.
	DisableTimeLeft bool `json:"disable_time_left" yaml:"disable_time_left"`
	// SendPriority sends [brace.PriorityOf] the request's context in
	// X-Request-Priority, as a decimal integer, for [TrustPriority] to read. It is
	// not sent to another host after a redirect. Default: it is not sent.
	SendPriority bool `json:"send_priority" yaml:"send_priority"`

	// MaxReplayBytes is how much of a request body without GetBody is kept for a
	// retry. A longer one is sent once, in constant memory. Default 1 MiB.
	MaxReplayBytes int `json:"max_replay_bytes" yaml:"max_replay_bytes"`
	// ReadAheadBytes is how much of a 2xx response's body is read inside its
	// attempt, so that one that breaks or stalls is retried, as many SDKs would do
	// themselves. It applies if the request is safe to repeat, and never to
	// [Streaming] or text/event-stream. Default: none is, and RoundTrip returns as
	// soon as the headers arrive.
	ReadAheadBytes int `json:"read_ahead_bytes" yaml:"read_ahead_bytes"`
	// MaxErrorBytes is how much of a failed response's body is read inside its
	// attempt. Default 1 MiB. If this or DrainTimeout is set, the body ends there, with
	// [ErrBodyTruncated]. Otherwise a caller who gets the response can read the rest.
	MaxErrorBytes int `json:"max_error_bytes" yaml:"max_error_bytes"`
	// DrainTimeout is how long that reading may take. Default 1 s.
	DrainTimeout time.Duration `json:"drain_timeout" yaml:"drain_timeout"`
}

// An Attempt is one finished try at a request, for [TransportConfig.Classify].
type Attempt struct {
	Request  *http.Request  // as it was sent
	Response *http.Response // nil if Err is set; if you read its Body, put another in its place
	Err      error
	Verdict  brace.Verdict // what the retry table says
}

// Validate reports each field that is out of range.
func (c TransportConfig) Validate() error {
	noError := func(status int) bool { return status < 400 || status > 599 }
	return errors.Join(
		check.TimeLimit("TransportConfig.ConnectTimeout", c.ConnectTimeout),
		check.Want(!slices.ContainsFunc(c.RetryStatuses, noError), "TransportConfig.RetryStatuses", c.RetryStatuses, "statuses from 400 to 599"),
		check.Want(strings.Trim(strings.ToLower(c.KeyHeader), "abcdefghijklmnopqrstuvwxyz0123456789-_") == "",
			"TransportConfig.KeyHeader", strconv.Quote(c.KeyHeader), "a header name of letters, digits, - and _"),
		check.Count("TransportConfig.MaxReplayBytes", c.MaxReplayBytes),
		check.Count("TransportConfig.ReadAheadBytes", c.ReadAheadBytes),
		check.Count("TransportConfig.MaxErrorBytes", c.MaxErrorBytes),
		check.TimeLimit("TransportConfig.DrainTimeout", c.DrainTimeout),
	)
}

var defaultRetryStatuses = []int{
	http.StatusRequestTimeout, http.StatusBadGateway, http.StatusServiceUnavailable, http.StatusGatewayTimeout, 529,
}

func (c TransportConfig) withDefaults() TransportConfig {
	if c.Base == nil {
		c.Base = defaultBase(c.ConnectTimeout)
	}
	if c.RetryStatuses = slices.Clone(c.RetryStatuses); c.RetryStatuses == nil {
		c.RetryStatuses = defaultRetryStatuses
	}
	if c.GroupKey == nil {
		c.GroupKey = func(req *http.Request) string { return hostOf(req.URL) }
	}
	c.KeyHeader = http.CanonicalHeaderKey(cmp.Or(c.KeyHeader, headerKey))
	c.MaxReplayBytes = cmp.Or(c.MaxReplayBytes, 1<<20)
	return c
}

func defaultBase(connectTimeout time.Duration) *http.Transport {
	return &http.Transport{
		Proxy:                 http.ProxyFromEnvironment,
		DialContext:           dialer{net.Dialer{Timeout: cmp.Or(connectTimeout, 30*time.Second)}}.dial,
		TLSHandshakeTimeout:   cmp.Or(connectTimeout, 10*time.Second),
		ForceAttemptHTTP2:     true,
		MaxIdleConns:          1000,
		MaxIdleConnsPerHost:   100,
		IdleConnTimeout:       90 * time.Second,
		ExpectContinueTimeout: time.Second,
	}
}
