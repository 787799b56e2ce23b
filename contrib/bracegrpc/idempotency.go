package bracegrpc

import (
	"cmp"
	"context"
	"errors"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/types/descriptorpb"

	"github.com/brace-go/brace/dedup"
)

// IdempotencyConfig configures [Idempotency]. Its lists name methods as those
// of [ClientConfig] do.
type IdempotencyConfig struct {
	// Store keeps the records. Default: a new [dedup.MemoryStore], which covers
	// only this process, until it restarts.
	Store dedup.Store `json:"-" yaml:"-"`
	// Scope names the authenticated caller, so that one is never given another's
	// answer. A keyed call for which it returns "" is refused. A service with a
	// single caller can return a constant. Required.
	Scope func(context.Context) string `json:"-" yaml:"-"`
	// RequireKeyFor lists the methods that refuse a call without a key. Default none:
	// such a call runs, unprotected.
	RequireKeyFor []string `json:"require_key_for" yaml:"require_key_for"`
	// Exempt lists the methods that always just run, such as reads, besides those
	// whose proto sets idempotency_level to NO_SIDE_EFFECTS. Default none.
	Exempt []string `json:"exempt" yaml:"exempt"`
	// Fingerprint returns what a repeat must match besides its method: for example
	// the request without a timestamp. It must not modify req. Default: the
	// request's deterministic encoding, which can differ between builds with
	// different schemas. A repeat is then refused, and does not run twice.
	Fingerprint func(ctx context.Context, req proto.Message) []byte `json:"-" yaml:"-"`
	// Dedup sets how long answers are kept, how large they may be, the handler's
	// time limit and the observer. Default: its zero value.
	Dedup dedup.Config `json:"dedup" yaml:"dedup"`
}

// Validate reports each field that is missing or out of range.
func (c IdempotencyConfig) Validate() error {
	errs := []error{
		validateMethods("IdempotencyConfig.RequireKeyFor", c.RequireKeyFor),
		validateMethods("IdempotencyConfig.Exempt", c.Exempt),
		c.Dedup.Validate(),
	}
	if c.Scope == nil {
		errs = append(errs, errors.New("bracegrpc: IdempotencyConfig.Scope is nil; want a function that names the caller"))
	}
	return errors.Join(errs...)
}

// Idempotency returns an interceptor that runs a unary handler at most once for
// each idempotency-key, and replays its reply, headers and trailers to repeats,
// with the header idempotent-replayed: true. Put it inside authentication, and
// outside whatever turns your errors into statuses. It panics if cfg is not valid.
//
// Errors are replayed too, whatever their code. The key is freed only when the
// handler calls [dedup.Release], or when a [dedup.Transactional] handler fails
// or panics, which rolls it back.
//
// The handler's context is detached from the client's cancellation and deadline,
// and has [dedup.Config.Timeout] instead. Nothing is sent until the answer is
// stored, so [grpc.SendHeader] only sets headers, and [grpc.SetSendCompressor]
// is not supported.
//
// Cookies and authentication metadata are not stored. Streams are never
// deduplicated, whatever RequireKeyFor says.
//
// The interceptor's own errors have an ErrorInfo detail in the domain "brace".
// Its reason is IDEMPOTENCY_ followed by:
//
//	KEY_MISSING         InvalidArgument     the method requires a key
//	KEY_MALFORMED       InvalidArgument     [dedup.ParseKey] refused the key
//	SCOPE_MISSING       InvalidArgument     Scope returned ""
//	MISMATCH            FailedPrecondition  the key was used for another method or request
//	CONFLICT            Aborted             the first call is still running; with a pause
//	STORE_FAILURE       Unavailable         the store or a commit failed; with a pause
//	OUTCOME_UNKNOWN     Internal            the first call crashed or panicked
//	ANSWER_NOT_KEPT     Internal            the first answer was too large, or not protobuf
//	REQUEST_UNREADABLE  Internal            the request is not protobuf
func Idempotency(cfg IdempotencyConfig) grpc.UnaryServerInterceptor {
	must(cfg.Validate())
	d := &deduplicator{cfg, dedup.NewRunner(cfg.Store, cfg.Dedup), newMethodSet(cfg.RequireKeyFor), newMethodSet(cfg.Exempt)}
	return d.intercept
}

type deduplicator struct {
	cfg              IdempotencyConfig
	runner           *dedup.Runner
	required, exempt methodSet
}

var errHandlerFailed = errors.New("the handler returned an error")

func (d *deduplicator) intercept(ctx context.Context, req any, info *grpc.UnaryServerInfo, handler grpc.UnaryHandler) (any, error) {
	keys := metadata.ValueFromIncomingContext(ctx, keyHeader)
	if !d.covers(info.FullMethod, len(keys) > 0) {
		return handler(ctx, req)
	}
	request, err := d.identify(ctx, info.FullMethod, keys, req)
	if err != nil {
		if d.cfg.Dedup.Observer != nil {
			d.cfg.Dedup.Observer(ctx, dedup.Event{Outcome: dedup.Invalid})
		}
		return nil, err
	}

	var first *answer // nil unless the handler runs
	result, _ := d.runner.Do(ctx, request, func(ctx context.Context) ([]byte, error) {
		first = runHeld(ctx, info.FullMethod, req, handler)
		if first.err != nil {
			return first.encode(), errHandlerFailed
		}
		return first.encode(), nil
	})

	switch {
	case first == nil:
		return answerWithoutRunning(ctx, result)
	case result.Outcome == dedup.StoreFailure:
		return nil, problemNotCommitted.askToRetry(ctx)
	default:
		return first.send(ctx, result.Outcome == dedup.Executed)
	}
}

func (d *deduplicator) covers(method string, keyed bool) bool {
	return (keyed || d.required.has(method)) &&
		!d.exempt.has(method) && declaredLevel(method) != descriptorpb.MethodOptions_NO_SIDE_EFFECTS
}

func answerWithoutRunning(ctx context.Context, result dedup.Result) (any, error) {
	switch p := cmp.Or(problemOfOutcome[result.Outcome], problemStoreFailure); {
	case result.Outcome == dedup.Replayed:
		return replay(ctx, result.Value)
	case result.Outcome == dedup.Canceled:
		return nil, withStatus(ctx.Err())
	case result.Outcome.Retryable():
		return nil, p.askToRetry(ctx)
	default:
		return nil, p.forbidRetry(ctx)
	}
}

func replay(ctx context.Context, stored []byte) (any, error) {
	if len(stored) == 0 {
		_ = grpc.SetHeader(ctx, metadata.Pairs(replayedHeader, "true"))
		return nil, problemAnswerNotKept.forbidRetry(ctx)
	}
	a, err := decodeAnswer(stored)
	if err != nil {
		// During a roll-out, a retry may reach a release that can read it.
		return nil, problemStoreFailure.askToRetry(ctx)
	}
	a.header.Set(replayedHeader, "true")
	return a.send(ctx, true)
}
