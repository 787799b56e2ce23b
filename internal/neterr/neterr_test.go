package neterr_test

import (
	"errors"
	"fmt"
	"io"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/brace-go/brace/internal/neterr"
)

// The errors of the real transport are provoked in internal/httpfaults. These are
// the lookalikes, for which a wrong answer would repeat a write.
func TestOnlyTheErrorItselfProvesThatNothingWasProcessed(t *testing.T) {
	refused := errors.New("stream error: stream ID 3; REFUSED_STREAM; received from peer")
	assert.True(t, neterr.Unprocessed(fmt.Errorf("tracing: %w", refused)))

	for _, err := range []error{
		nil,
		errors.Join(refused, io.ErrUnexpectedEOF),
		errors.New(`malformed HTTP response "stream error: stream ID 3; REFUSED_STREAM"`),
		errors.New("stream error: stream ID 3; PROTOCOL_ERROR; REFUSED_STREAM"),
		errors.New(`http2: server sent GOAWAY and closed the connection; LastStreamID=3, ErrCode=NO_ERROR, debug="http2: client conn not usable"`),
	} {
		assert.False(t, neterr.Unprocessed(err), err)
	}
}
