package redistest

import (
	"os"
	"syscall"
	"testing"

	"github.com/stretchr/testify/require"
)

// processAttributes leave no server behind when the test binary crashes, and give
// the server a process group of its own.
func processAttributes() *syscall.SysProcAttr {
	return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL, Setpgid: true}
}

// kill also ends a child that Redis has forked to write its files.
func kill(p *os.Process) { _ = syscall.Kill(-p.Pid, syscall.SIGKILL) }

func setFrozen(t testing.TB, p *os.Process, frozen bool) {
	signal := syscall.SIGCONT
	if frozen {
		signal = syscall.SIGSTOP
	}
	require.NoError(t, p.Signal(signal))
}
