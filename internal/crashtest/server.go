package crashtest

import (
	"net"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// server is a series of processes on one socket, which outlives each of them.
type server struct {
	url    string
	env    []string
	socket *os.File
	cmd    *exec.Cmd
}

func startServer(t *testing.T, env ...string) *server {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	require.NoError(t, err)
	s := &server{url: "http://" + listener.Addr().String(), env: append(env, "GORACE=halt_on_error=1"), socket: socket}
	t.Cleanup(func() {
		s.kill(t)
		_ = socket.Close()
	})
	s.start(t)
	return s
}

func (s *server) start(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=^$") // runs no test, should TestMain not call ServeIfChild
	cmd.Env, cmd.ExtraFiles, cmd.Stderr = append(os.Environ(), s.env...), []*os.File{s.socket}, os.Stderr
	_, err := cmd.StdinPipe() // closes if this process dies
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	s.cmd = cmd
}

// kill sends SIGKILL, if a process is running.
func (s *server) kill(t *testing.T) {
	if s.cmd == nil {
		return
	}
	_ = s.cmd.Process.Kill()
	assert.EqualError(t, s.cmd.Wait(), "signal: killed", "a server had ended by itself")
	s.cmd = nil
}

func (s *server) killAndRestart(t *testing.T) {
	s.kill(t)
	s.start(t)
}
