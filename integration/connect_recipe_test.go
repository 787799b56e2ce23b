package integration_test

import (
	"bytes"
	"cmp"
	"io"
	"net/http"
	"strconv"
	"strings"

	"connectrpc.com/connect"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/bracehttp"
)

// classifyRPC is a TransportConfig.Classify for a connect-go client, on the
// Connect, gRPC or gRPC-Web protocol. Every RPC is a POST, and the two gRPC
// protocols answer an error with 200, so the transport cannot judge them alone.
//
// unary lists the unary procedures, and says which are safe to run twice. Others
// are left as they are, since reading a stream to its end would hold it up.
func classifyRPC(unary map[string]bool) func(bracehttp.Attempt) brace.Verdict {
	return func(a bracehttp.Attempt) brace.Verdict {
		v := a.Verdict
		idempotent, listed := unary[a.Request.URL.Path]
		if !listed {
			return v
		}
		transient := brace.IsTransient(a.Err)
		if a.Err == nil {
			switch rpcCode(a.Response) {
			case connect.CodeUnavailable, connect.CodeDeadlineExceeded:
				v.Outcome, transient = brace.Failure, true
			case connect.CodeUnknown, connect.CodeInternal, connect.CodeDataLoss, connect.CodeResourceExhausted:
				v.Outcome, v.Retry = brace.Failure, brace.NotRetryable
			case connect.CodeUnimplemented:
				v.Outcome = brace.Success
			}
		}
		if transient && !v.GaveUp && !v.NotSent {
			v.Retry = brace.NotRetryable
			if idempotent || a.Request.Header.Get("Idempotency-Key") != "" {
				v.Retry = brace.Retryable
			}
		}
		return v
	}
}

// rpcCode returns the code of a unary answer, or 0 if its HTTP status says enough.
func rpcCode(resp *http.Response) connect.Code {
	if !strings.HasPrefix(resp.Header.Get("Content-Type"), "application/grpc") {
		return map[int]connect.Code{
			http.StatusNotImplemented:     connect.CodeUnimplemented,
			http.StatusBadGateway:         connect.CodeUnavailable,
			http.StatusServiceUnavailable: connect.CodeUnavailable,
			http.StatusGatewayTimeout:     connect.CodeDeadlineExceeded,
		}[resp.StatusCode]
	}
	// The trailers follow the body. An error has no message, so a few bytes tell
	// it from a reply, and a large reply need not be held in memory.
	head, err := io.ReadAll(io.LimitReader(resp.Body, 64))
	resp.Body = struct {
		io.Reader
		io.Closer
	}{io.MultiReader(bytes.NewReader(head), resp.Body), resp.Body}
	if err != nil {
		return connect.CodeUnavailable
	}
	code, _ := strconv.Atoi(cmp.Or(resp.Header.Get("Grpc-Status"), resp.Trailer.Get("Grpc-Status")))
	return connect.Code(code)
}
