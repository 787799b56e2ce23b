//go:build !linux

package redistest

import (
	"os"
	"syscall"
	"testing"
)

func dieWithParent() *syscall.SysProcAttr { return nil }

func setFrozen(t testing.TB, _ *os.Process, _ bool) { t.Skip("freezing a server needs Linux") }
