package dedup

import (
	"crypto/sha256"
	"encoding/binary"
	"encoding/hex"
	"errors"
	"fmt"
	"strings"
)

// Everything in this file ends up in users' stores, and is pinned by golden
// tests. A change needs a new version, and the old one must stay readable.

// recordID hashes the scope's length too, so that ("a", "b:c") and ("a:b", "c")
// differ. Hashing also keeps a client's text out of the store's key space.
func recordID(scope, key string) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "brace/dedup/v1:%d:%s%s", len(scope), scope, key))
	return hex.EncodeToString(sum[:])
}

func scopeID(scope string) string {
	sum := sha256.Sum256([]byte("brace/dedup/scope/v1:" + scope))
	return hex.EncodeToString(sum[:16])
}

func fingerprint(payload []byte) string {
	sum := sha256.Sum256(payload)
	return "v1:" + hex.EncodeToString(sum[:])
}

const (
	resultVersion = 1
	maxErrorBytes = 1024

	flagFailed  = 1 << 0
	flagOmitted = 1 << 1
)

// storedResult is laid out as: version, flags, the length of message as a
// big-endian uint16, message, value.
type storedResult struct {
	failed  bool
	omitted bool // value was too large
	message string
	value   []byte
}

func newStoredResult(value []byte, err error, maxBytes int) storedResult {
	s := storedResult{value: value}
	if err != nil {
		text := err.Error()
		s.failed, s.message = true, strings.ToValidUTF8(text[:min(len(text), maxErrorBytes)], "")
	}
	if len(value) > maxBytes {
		s.omitted, s.value = true, nil
	}
	return s
}

func (s storedResult) encode() []byte {
	var flags byte
	if s.failed {
		flags |= flagFailed
	}
	if s.omitted {
		flags |= flagOmitted
	}
	b := make([]byte, 0, 4+len(s.message)+len(s.value))
	b = append(b, resultVersion, flags)
	b = binary.BigEndian.AppendUint16(b, uint16(len(s.message)))
	b = append(b, s.message...)
	return append(b, s.value...)
}

var errCorruptResult = errors.New("stored result is corrupt")

func decodeResult(b []byte) (storedResult, error) {
	if len(b) > 0 && b[0] != resultVersion {
		return storedResult{}, fmt.Errorf("stored result has version %d; this release reads %d", b[0], resultVersion)
	}
	if len(b) < 4 {
		return storedResult{}, errCorruptResult
	}
	flags, size, rest := b[1], int(binary.BigEndian.Uint16(b[2:])), b[4:]
	if flags&^(flagFailed|flagOmitted) != 0 || size > len(rest) {
		return storedResult{}, errCorruptResult
	}
	return storedResult{
		failed:  flags&flagFailed != 0,
		omitted: flags&flagOmitted != 0,
		message: string(rest[:size]),
		value:   rest[size:],
	}, nil
}

// err is the error that a replay of s returns.
func (s storedResult) err() error {
	switch {
	case s.failed && s.message != "":
		return fmt.Errorf("%w: %s", ErrFailed, s.message)
	case s.failed:
		return ErrFailed
	case s.omitted:
		return ErrResultTooLarge
	}
	return nil
}
