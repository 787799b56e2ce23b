//go:build !linux

package redistest

import (
	"os"
	"syscall"
	"testing"
)

func processAttributes() *syscall.SysProcAttr { return nil }

func kill(p *os.Process) { _ = p.Kill() }

func setFrozen(t testing.TB, _ *os.Process, _ bool) { t.Skip("freezing a server needs Linux") }
