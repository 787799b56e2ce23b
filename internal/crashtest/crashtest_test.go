package crashtest_test

import (
	"fmt"
	"net/http"
	"testing"

	"github.com/stretchr/testify/assert"
	"go.uber.org/goleak"

	"github.com/brace-go/brace/internal/crashtest"
)

func TestMain(m *testing.M) {
	crashtest.ServeIfChild(func(string) (crashtest.Service, error) {
		return crashtest.Service{Middleware: func(next http.Handler) http.Handler { return next }}, nil
	})
	goleak.VerifyTestMain(m)
}

type failures []string

func (f *failures) Errorf(format string, args ...any) { *f = append(*f, fmt.Sprintf(format, args...)) }
func (f *failures) FailNow()                          { panic("failed") }

func TestServersWithNoStoreAreCaughtChargingTwice(t *testing.T) {
	report := crashtest.Run(t, 200, "")
	assert.Len(t, report.Charges, 200)
	assert.GreaterOrEqual(t, report.KillsMidCharge, 5)
	for _, c := range report.Charges {
		assert.Len(t, c.Confirmed, 3)
		assert.Subset(t, c.Made, c.Confirmed)
	}
	var got failures
	assert.PanicsWithValue(t, "failed", func() { report.RequireAtMostOnce(&got) })
	assert.Contains(t, got[0], "the times that charge")
}
