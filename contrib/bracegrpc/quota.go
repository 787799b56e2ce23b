package bracegrpc

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
)

// A callQuota stands for the quota that a call uses, as far as the call shows it.
type callQuota struct {
	*call
	caller context.Context
}

var credentialWords = []string{"auth", "key", "token", "secret", "account", "cookie"}

// String joins the method and the credentials. brace keeps only a hash of it. Credentials
// that were given as a dial option are known by their connection.
func (q callQuota) String() string {
	parts := []string{q.method, fmt.Sprintf("%p", q.conn)}
	md, _ := metadata.FromOutgoingContext(q.caller)
	for _, name := range slices.Sorted(maps.Keys(md)) {
		if name != keyHeader && slices.ContainsFunc(credentialWords, func(word string) bool { return strings.Contains(name, word) }) {
			parts = append(parts, md[name]...)
		}
	}
	for _, opt := range q.inputs {
		if opt, ok := opt.(grpc.PerRPCCredsCallOption); ok {
			parts = append(parts, fmt.Sprintf("%p", opt.Creds)) // For a value, this prints its fields.
		}
	}
	return strings.Join(parts, "\x00")
}
