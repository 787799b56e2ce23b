package bracegrpc

import (
	"errors"
	"maps"
	"slices"
	"strings"

	spb "google.golang.org/genproto/googleapis/rpc/status"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"
	"google.golang.org/protobuf/reflect/protoregistry"
	"google.golang.org/protobuf/types/known/anypb"
	"google.golang.org/protobuf/types/known/emptypb"
)

// A stored answer is its version, as one byte, and then these protobuf fields.
// It ends up in users' stores and is pinned by a golden test: a change needs a
// new version, and the old one must stay readable.
const (
	answerVersion = 1

	fieldReply   protowire.Number = 1 // google.protobuf.Any
	fieldStatus  protowire.Number = 2 // google.rpc.Status, in place of a reply
	fieldHeader  protowire.Number = 3 // repeated "name:value"
	fieldTrailer protowire.Number = 4 // likewise
)

// credentials are for the first caller only, and are not stored.
var credentials = []string{"authorization", "authentication-info", "proxy-authenticate", "set-cookie", "www-authenticate"}

// encode returns nil for a reply that cannot be stored.
func (a *answer) encode() []byte {
	field, body, err := a.encodeBody()
	if err != nil {
		return nil
	}
	b := appendField([]byte{answerVersion}, field, body)
	return appendMetadata(appendMetadata(b, fieldHeader, a.header), fieldTrailer, a.trailer)
}

func (a *answer) encodeBody() (protowire.Number, []byte, error) {
	if a.err != nil {
		s, ok := status.FromError(a.err)
		if !ok {
			s = status.FromContextError(a.err) // as the server does
		}
		failure := s.Proto()
		failure.Message = strings.ToValidUTF8(failure.GetMessage(), "\uFFFD")
		body, err := deterministic.Marshal(failure)
		return fieldStatus, body, err
	}
	reply, ok := asMessage(a.reply)
	if !ok {
		return 0, nil, errors.New("the reply is not a protobuf message")
	}
	var typed anypb.Any
	if err := anypb.MarshalFrom(&typed, reply, deterministic); err != nil {
		return 0, nil, err
	}
	body, err := deterministic.Marshal(&typed)
	return fieldReply, body, err
}

func appendMetadata(b []byte, field protowire.Number, md metadata.MD) []byte {
	for _, name := range slices.Sorted(maps.Keys(md)) {
		if slices.Contains(credentials, strings.ToLower(name)) {
			continue
		}
		for _, value := range md[name] {
			b = appendField(b, field, []byte(name+":"+value))
		}
	}
	return b
}

func appendField(b []byte, field protowire.Number, value []byte) []byte {
	return protowire.AppendBytes(protowire.AppendTag(b, field, protowire.BytesType), value)
}

var errUnreadableAnswer = errors.New("the stored answer is corrupt, or from a later release")

func decodeAnswer(b []byte) (*answer, error) {
	if len(b) == 0 || b[0] != answerVersion {
		return nil, errUnreadableAnswer
	}
	a := &answer{header: metadata.MD{}, trailer: metadata.MD{}}
	for b = b[1:]; len(b) > 0; {
		field, kind, tagSize := protowire.ConsumeTag(b)
		if tagSize < 0 || kind != protowire.BytesType {
			return nil, errUnreadableAnswer
		}
		value, size := protowire.ConsumeBytes(b[tagSize:])
		if size < 0 || !a.decodeField(field, value) {
			return nil, errUnreadableAnswer
		}
		b = b[tagSize+size:]
	}
	if (a.reply == nil) == (a.err == nil) {
		return nil, errUnreadableAnswer
	}
	return a, nil
}

func (a *answer) decodeField(field protowire.Number, value []byte) (ok bool) {
	switch field {
	case fieldReply:
		a.reply, ok = decodeReply(value)
	case fieldStatus:
		var failure spb.Status
		ok = proto.Unmarshal(value, &failure) == nil
		a.err = status.ErrorProto(&failure)
	case fieldHeader:
		ok = decodePair(a.header, value)
	case fieldTrailer:
		ok = decodePair(a.trailer, value)
	}
	return ok
}

func decodeReply(b []byte) (_ proto.Message, ok bool) {
	var typed anypb.Any
	if proto.Unmarshal(b, &typed) != nil {
		return nil, false
	}
	reply, err := typed.UnmarshalNew()
	if errors.Is(err, protoregistry.NotFound) {
		// A dynamic or renamed type. As unknown fields, its bytes are sent unchanged.
		reply = new(emptypb.Empty)
		err = proto.Unmarshal(typed.GetValue(), reply)
	}
	return reply, err == nil
}

func decodePair(md metadata.MD, pair []byte) bool {
	name, value, ok := strings.Cut(string(pair), ":")
	md.Append(name, value)
	return ok
}
