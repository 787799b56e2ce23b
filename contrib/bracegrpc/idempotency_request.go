package bracegrpc

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"google.golang.org/grpc/codes"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/protoadapt"

	"github.com/brace-go/brace/dedup"
)

// identify works out the scope, key and fingerprint of a call, or why it is refused.
func (d *deduplicator) identify(ctx context.Context, method string, keys []string, req any) (dedup.Request, error) {
	refuse := func(p problem) (dedup.Request, error) { return dedup.Request{}, p.status().Err() }
	if len(keys) == 0 {
		return refuse(problemKeyMissing)
	}
	key, err := parseKey(keys)
	if err != nil {
		return refuse(problem{codes.InvalidArgument, "IDEMPOTENCY_KEY_MALFORMED", "the metadata idempotency-key " + err.Error()})
	}
	scope := d.cfg.Scope(ctx)
	if scope == "" {
		return refuse(problemScopeMissing)
	}
	message, ok := asMessage(req)
	if !ok {
		return refuse(problemNotProtobuf)
	}

	// The payload is a stored format: a golden test pins it.
	payload := fmt.Appendf(nil, "brace/grpc/v1:%d:%s", len(method), method)
	if d.cfg.Fingerprint != nil {
		payload = append(payload, d.cfg.Fingerprint(ctx, message)...)
	} else if payload, err = deterministic.MarshalAppend(payload, message); err != nil {
		return refuse(problemNotProtobuf)
	}
	return dedup.Request{Scope: scope, Key: key, Payload: payload}, nil
}

// deterministic sorts the keys of maps, which are otherwise encoded at random.
var deterministic = proto.MarshalOptions{Deterministic: true}

func asMessage(v any) (proto.Message, bool) {
	switch m := v.(type) {
	case proto.Message:
		return m, true
	case protoadapt.MessageV1:
		return protoadapt.MessageV2Of(m), true
	default:
		return nil, false
	}
}

// parseKey reads the key from its values, which must agree. A quoted key, as a
// gateway passes on from HTTP, is the same as a bare one. The errors complete
// the sentence "The metadata ...".
func parseKey(values []string) (string, error) {
	var first string
	for _, value := range values {
		key := strings.Trim(value, " \t")
		if strings.HasPrefix(key, `"`) {
			var err error
			if key, err = strconv.Unquote(key); err != nil {
				return "", errors.New("starts with a quote but is not one quoted string")
			}
		}
		switch first = cmp.Or(first, key); {
		case strings.TrimSpace(key) == "":
			return "", errors.New("is empty")
		case strings.ContainsFunc(key, func(c rune) bool { return c < ' ' || c > '~' }):
			return "", errors.New("has a character that is not printable ASCII")
		case len(key) > dedup.MaxKeyBytes:
			return "", fmt.Errorf("has %d characters; the limit is %d", len(key), dedup.MaxKeyBytes)
		case key != first:
			return "", errors.New("is given more than once, with different keys")
		}
	}
	return first, nil
}
