package dedup_test

import (
	"context"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/dedup"
)

// Records are stored under these keys, so no row may change.
var keysAsWritten = map[string]string{
	"order 1": "order 1", " \torder 1 ": "order 1", `"order 1"`: "order 1", `" a "`: " a ", ` "a" `: "a",
	`"a\"b\\c"`: `a"b\c`, `a"b\c`: `a"b\c`, `'a'`: `'a'`, "`a`": "`a`", `"\x41\101\u0041"`: "AAA",
}

func TestParseKeyReadsKeysAsPeopleWriteThem(t *testing.T) {
	for value, want := range keysAsWritten {
		got, err := dedup.ParseKey(value, " "+value)
		assert.NoError(t, err, value)
		assert.Equal(t, want, got, value)
	}
}

func TestParseKeySaysWhatIsWrong(t *testing.T) {
	for want, values := range map[string][]string{
		"is missing":                           nil,
		"is empty":                             {"a", `" "`},
		"not one quoted string":                {`"a", "b"`},
		"not printable ASCII":                  {"clé"},
		"different keys":                       {"a", "A"},
		"has 256 characters; the limit is 255": {strings.Repeat("k", 256)},
	} {
		_, err := dedup.ParseKey(values...)
		assert.ErrorIs(t, err, dedup.ErrInvalid, want)
		assert.ErrorContains(t, err, want)
	}
}

func FuzzParseKey(f *testing.F) {
	for value := range keysAsWritten {
		f.Add(value)
	}
	escape := strings.NewReplacer(`\`, `\\`, `"`, `\"`)
	f.Fuzz(func(t *testing.T, value string) {
		key, err := dedup.ParseKey(value)
		if err != nil {
			require.ErrorIs(t, err, dedup.ErrInvalid)
			return
		}
		require.Regexp(t, `^[ -~]{1,255}$`, key)
		again, err := dedup.ParseKey(`"` + escape.Replace(key) + `"`)
		require.NoError(t, err)
		require.Equal(t, key, again)
	})
}

func TestRetryableOutcomeMeansThatARepeatRuns(t *testing.T) {
	canceled, cancel := context.WithCancel(t.Context())
	cancel()
	for _, c := range []struct {
		ctx     context.Context
		release bool
	}{{t.Context(), false}, {t.Context(), true}, {canceled, false}} {
		runner, req := dedup.NewRunner(nil, dedup.Config{}), dedup.Request{Scope: "shop", Key: "k"}
		first, _ := runner.Do(c.ctx, req, func(ctx context.Context) ([]byte, error) {
			if c.release {
				dedup.Release(ctx)
			}
			return nil, nil
		})
		repeat, _ := runner.Do(t.Context(), req, func(context.Context) ([]byte, error) { return nil, nil })
		assert.Equal(t, repeat.Outcome == dedup.Executed, first.Outcome.Retryable(), first.Outcome)
	}
}
