package brace

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"strings"

	"github.com/brace-go/brace/internal/validate"
)

// IdempotencyConfig configures an [Idempotency].
type IdempotencyConfig struct {
	// RequireKey refuses a call whose caller offered no key, with
	// [ErrKeyRequired]. A made-up key does not survive a crash or a redelivered
	// message; one from your own data does. Default: make a random UUID.
	RequireKey bool `json:"require_key" yaml:"require_key"`
}

// Validate returns nil: every IdempotencyConfig is valid.
func (IdempotencyConfig) Validate() error { return nil }

// Idempotency binds one key to a call, the same on every attempt, wherever it
// stands in a [Chain]. fn reads the key with [IdempotencyKey] and sends it along.
// Calls nested inside fn are other operations, and do not inherit it. A policy of
// your own sees a generated key only if it stands inside this one.
type Idempotency struct {
	require, generate bool // what to do when no key is on offer
}

// NewIdempotency returns a policy that gives every call a key.
func NewIdempotency(cfg IdempotencyConfig) *Idempotency {
	validate.Must(cfg.Validate())
	return &Idempotency{require: cfg.RequireKey, generate: true}
}

// Do runs fn with the key that the caller offered, or a new one.
func (i *Idempotency) Do(ctx context.Context, fn func(context.Context) error) error {
	return do(ctx, i, fn)
}

func (i *Idempotency) self() (Policy, *reporter) { return i, nil }

func (i *Idempotency) run(ctx context.Context, c *call) *result {
	had := c.key
	switch {
	case had.state == keyBound, had.value == "" && !i.require && !i.generate:
		return c.inner().run(ctx, c)
	case had.own():
		c.key.state = keyBound
	case i.require && !i.getsKeyBack(c):
		return c.refuse(ctx, &Error{Reason: ErrKeyRequired, verdict: Verdict{Retry: NotRetryable}})
	case i.require || i.generate:
		c.key = callKey{c.shareKey().get(randomKey), keyBound, true}
	default:
		c.key = callKey{} // It is that of an enclosing call.
	}
	r := c.next(ctx)
	c.key = had
	return r
}

// getsKeyBack reports whether c may be a call that has a key, on its way through a user's
// policy. If it is the policy's own call instead, it keeps the key that is generated for it.
func (*Idempotency) getsKeyBack(c *call) bool { return c.key.state != keyOffered && c.within.keyed() }

// WithIdempotencyKey offers key to the call made with the returned context. Use
// that context for one operation only; [DeriveKey] makes keys for a job's
// steps. An empty or blank key offers none.
func WithIdempotencyKey(ctx context.Context, key string) context.Context {
	if strings.TrimSpace(key) == "" {
		key = "" // It would arrive as no key, so it must not make a write look safe.
	}
	s := rescope(ctx)
	s.key = callKey{value: key, state: keyOffered}
	return s
}

// IdempotencyKey returns, inside fn, the call's key, if it has one.
func IdempotencyKey(ctx context.Context) (string, bool) {
	key := scopeOf(ctx).key.value
	return key, key != ""
}

// WithoutInheritedKey is for client adapters, which call it before their
// policy. It hides the key of an enclosing call, and keeps one that is on
// offer, so that what [IdempotencyKey] then finds belongs to this request.
func WithoutInheritedKey(ctx context.Context) context.Context {
	s := scopeOf(ctx)
	if s.key.value == "" || s.key.state == keyOffered {
		return ctx
	}
	s = rescope(ctx)
	s.key = callKey{}
	return s
}

// DeriveKey returns the key for one step of a job, such as "charge" or
// "capture", from the job's own key. It returns "" for an empty job, which
// would otherwise give unrelated jobs one key.
//
// The rule never changes: a version 8 UUID from the SHA-256 of "brace.key.v1",
// the length of job as 8 big-endian bytes, job and step.
func DeriveKey(job, step string) string {
	if job == "" {
		return ""
	}
	input := binary.BigEndian.AppendUint64([]byte("brace.key.v1"), uint64(len(job)))
	sum := sha256.Sum256(append(append(input, job...), step...))
	return uuid([16]byte(sum[:16]), 8)
}

func randomKey() string {
	var b [16]byte
	_, _ = rand.Read(b[:]) // documented never to fail
	return uuid(b, 4)
}

func uuid(b [16]byte, version byte) string {
	b[6] = b[6]&0x0f | version<<4
	b[8] = b[8]&0x3f | 0x80
	text := make([]byte, 0, 37)
	for _, group := range [...][]byte{b[:4], b[4:6], b[6:8], b[8:10], b[10:]} {
		text = append(hex.AppendEncode(text, group), '-')
	}
	return string(text[:36])
}
