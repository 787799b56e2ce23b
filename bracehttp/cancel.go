package bracehttp

import (
	"context"
	"errors"
	"net/http"
	"time"
)

// errRequestCanceled reads as net/http's error for a closed Request.Cancel, and matches
// [context.Canceled].
var errRequestCanceled error = requestCanceledError{}

type requestCanceledError struct{}

func (requestCanceledError) Error() string { return "net/http: request canceled" }
func (requestCanceledError) Unwrap() error { return context.Canceled }

// callerContext returns the request's context, which also ends when its Cancel is closed.
// stop is nil if there is no such channel to watch.
func callerContext(req *http.Request) (_ context.Context, stop func()) {
	canceled := req.Cancel //nolint:staticcheck // Callers still use it, and so does http.Client's Timeout.
	if canceled == nil {
		return req.Context(), nil
	}
	ctx, cancel := context.WithCancelCause(req.Context())
	giveUp := func() {
		// http.Client's Timeout closes the channel as the deadline passes, and that is no cancelling.
		if deadline, ok := ctx.Deadline(); !ok || time.Now().Before(deadline) {
			cancel(errRequestCanceled)
		}
	}
	select {
	case <-canceled:
		giveUp()
	default:
		go func() {
			select {
			case <-canceled:
				giveUp()
			case <-ctx.Done():
			}
		}()
	}
	return ctx, func() { cancel(nil) }
}

// explainCancel returns why the caller left, where HTTP/2 says only "context canceled".
func (x *exchange) explainCancel(err error) error {
	if errors.Is(err, context.Canceled) && errors.Is(context.Cause(x.caller), errRequestCanceled) {
		return errRequestCanceled
	}
	return err
}
