package braceredis_test

import (
	"testing"

	"go.uber.org/goleak"

	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/internal/crashtest"
)

func TestMain(m *testing.M) {
	redistest.SilenceClients()
	crashtest.ServeIfChild(chargeService)
	goleak.VerifyTestMain(m)
}
