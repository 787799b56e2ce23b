package braceredis_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
)

func TestMain(m *testing.M) {
	redistest.SilenceClients()
	goleak.VerifyTestMain(m)
}
