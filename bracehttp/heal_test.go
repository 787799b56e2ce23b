package bracehttp_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestConnectionsAreReusedAgainAfterA503ThatClosedItsOwn(t *testing.T) {
	onBothProtocols(t, func(t *wire) {
		o, client := t.serve(answer(503, "Connection", "close"), answer(200)), t.defaultClient()
		t.wantStatus(503, t.post(client, o.URL, nil))
		t.base.CloseIdleConnections() // The server's GOAWAY may still be on its way.
		for range 20 {
			t.wantStatus(200, t.get(client, o.URL))
		}
		assert.LessOrEqual(t, o.conns.Load(), int32(4))
	})
}
