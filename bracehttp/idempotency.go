package bracehttp

import (
	"cmp"
	"context"
	"errors"
	"net/http"

	"github.com/brace-go/brace/dedup"
	"github.com/brace-go/brace/internal/validate"
)

// IdempotencyConfig configures [Idempotency].
type IdempotencyConfig struct {
	// Store keeps the records. Default: a new [dedup.MemoryStore], which covers
	// only this process, until it restarts.
	Store dedup.Store `json:"-" yaml:"-"`
	// Scope names the authenticated caller, so that one is never given another's
	// answer. A keyed request for which it returns "" is refused. A service with a
	// single caller can return a constant. Required.
	Scope func(*http.Request) string `json:"-" yaml:"-"`
	// RequireKey refuses a request that has no key, unless its method is
	// idempotent anyway. Default: such a request goes through, unprotected.
	RequireKey bool `json:"require_key" yaml:"require_key"`
	// MaxRequestBytes is the size of the largest body of a keyed request, which
	// is read into memory before the handler runs. Default 1 MiB.
	MaxRequestBytes int `json:"max_request_bytes" yaml:"max_request_bytes"`
	// Fingerprint returns what a repeat must match besides its method, path and
	// query: for example the body in canonical form, or with a header that
	// changes its meaning. It must not modify body. Default: the body's bytes.
	Fingerprint func(r *http.Request, body []byte) []byte `json:"-" yaml:"-"`
	// Dedup sets how long answers are kept, how large they may be, the handler's
	// time limit and the observer. Default: those of a zero [dedup.Config].
	Dedup dedup.Config `json:"dedup" yaml:"dedup"`
}

// Validate reports each field that is missing or out of range.
func (c IdempotencyConfig) Validate() error {
	return errors.Join(
		check.Want(c.Scope != nil, "IdempotencyConfig.Scope", "nil", "a function that names the caller"),
		check.Count("IdempotencyConfig.MaxRequestBytes", c.MaxRequestBytes),
		c.Dedup.Validate(),
	)
}

// Idempotency returns middleware that runs a handler at most once for each
// Idempotency-Key, and replays its answer to repeats with Idempotent-Replayed:
// true. GET, HEAD, OPTIONS and TRACE pass through. Put it inside authentication
// and compression. It panics if cfg is invalid.
//
// Errors are replayed too. The key is freed only when the handler answers 429 or
// calls [dedup.Release], or when a [dedup.Transactional] handler answers 5xx or
// panics, which rolls it back.
//
// The handler's context is detached from the client's disconnect and deadline,
// and has [dedup.Config.Timeout] instead. Its answer is held back until it is
// stored, so Flush succeeds but sends nothing, and Hijack is not supported.
//
// The middleware's own answers are application/problem+json:
//
//	400  the key is malformed or missing, or the scope is empty
//	409  the first request is still running; with Retry-After
//	413  the body is larger than MaxRequestBytes
//	422  the key was used for a different request
//	500  the first request's outcome is unknown, or its answer was too large to keep
//	503  the store is down or full; with Retry-After
func Idempotency(cfg IdempotencyConfig) func(http.Handler) http.Handler {
	validate.Must(cfg.Validate())
	cfg.MaxRequestBytes = cmp.Or(cfg.MaxRequestBytes, 1<<20)
	cfg.Dedup.MaxResultBytes = cmp.Or(cfg.Dedup.MaxResultBytes, dedup.DefaultMaxResultBytes)
	runner := dedup.NewRunner(cfg.Store, cfg.Dedup)
	return func(next http.Handler) http.Handler {
		return &idempotentHandler{cfg: cfg, runner: runner, next: next}
	}
}

type idempotentHandler struct {
	cfg    IdempotencyConfig
	runner *dedup.Runner
	next   http.Handler
}

func (h *idempotentHandler) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	if !h.covers(r) {
		h.next.ServeHTTP(w, r)
		return
	}
	r = r.WithContext(r.Context())            // a copy, since identify replaces the body
	defer removeFormFiles(r, r.MultipartForm) // Scope or Fingerprint may parse a form
	req, refusal := h.identify(w, r)
	if refusal != nil {
		if h.cfg.Dedup.Observer != nil {
			h.cfg.Dedup.Observer(r.Context(), dedup.Event{Outcome: dedup.Invalid})
		}
		writeProblem(w, *refusal)
		return
	}

	var held *heldResponse // nil unless the handler runs
	result, _ := h.runner.Do(r.Context(), req, func(ctx context.Context) ([]byte, error) {
		held = holdResponse(w, h.cfg.Dedup.MaxResultBytes, !dedup.Transactional(ctx))
		serveCopy(h.next, held, r.WithContext(ctx))
		if held.status == 0 && ctx.Err() != nil {
			answerInterrupted(held, dedup.Transactional(ctx))
		}
		stored := held.finish()
		if held.status == http.StatusTooManyRequests {
			dedup.Release(ctx)
		}
		if held.status >= http.StatusInternalServerError {
			return stored, errHandlerFailed
		}
		return stored, nil
	})

	switch {
	case held == nil:
		answerWithoutRunning(w, result)
	case result.Outcome == dedup.StoreFailure && held.status < http.StatusBadRequest:
		// The commit failed, so success would be a lie. A refusal is still true.
		askToRetry(w, problemNotCommitted)
	default:
		held.send(result.Outcome == dedup.Executed)
	}
}

var errHandlerFailed = errors.New("the handler answered with a server error")

func (h *idempotentHandler) covers(r *http.Request) bool {
	keyed := len(r.Header.Values(headerKey)) > 0
	return !readOnly(r.Method) && (keyed || h.cfg.RequireKey && !idempotent(r.Method))
}
