package redistest

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// dieWithParent leaves no server behind when the test binary crashes.
func dieWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

func setFrozen(t testing.TB, p *os.Process, frozen bool) {
	signal := syscall.SIGCONT
	if frozen {
		signal = syscall.SIGSTOP
	}
	require.NoError(t, p.Signal(signal))
}
