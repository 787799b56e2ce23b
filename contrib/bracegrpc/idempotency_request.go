package bracegrpc

import (
	"context"
	"fmt"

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
	key, err := dedup.ParseKey(keys...)
	if err != nil {
		return refuse(problem{codes.InvalidArgument, "IDEMPOTENCY_KEY_MALFORMED", "the metadata idempotency-key is malformed: " + err.Error()})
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
