// Package redistest starts Redis servers on free loopback ports, and stops them
// when the test ends.
//
// Where redis-server is not installed, a test that needs it is skipped, and
// [Addr] falls back to miniredis. With CI=true such a test fails instead.
package redistest

import (
	"context"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/require"
)

const host = "127.0.0.1"

// Server is a redis-server process. Call its methods from the test's goroutine.
type Server struct {
	// Addr is its host and port, which a restart keeps.
	Addr string

	t      testing.TB
	dir    string
	port   string
	cmd    *exec.Cmd
	exited chan struct{}
}

// Mini starts a miniredis. Its keys expire only when FastForward is called.
func Mini(t testing.TB) *miniredis.Miniredis { return miniredis.RunT(t) }

// Addr starts a real server, or a miniredis if there is none, and returns its address.
func Addr(t testing.TB) string {
	t.Helper()
	if !installed(t) {
		return Mini(t).Addr()
	}
	return Start(t).Addr
}

// Start starts a real server that saves nothing to disk, unless config, which
// holds lines of redis.conf such as "appendonly yes", says otherwise.
func Start(t testing.TB, config ...string) *Server {
	t.Helper()
	return start(t, nil, append([]string{`save ""`}, config...))
}

func start(t testing.TB, args, config []string) *Server {
	t.Helper()
	if !installed(t) {
		t.Skip("redis-server is not installed")
	}
	s := &Server{t: t, dir: t.TempDir(), port: freePort(t)}
	s.Addr = net.JoinHostPort(host, s.port)
	config = append([]string{"bind " + host, "port " + s.port}, config...)
	path := filepath.Join(s.dir, "redis.conf")
	require.NoError(t, os.WriteFile(path, []byte(strings.Join(config, "\n")+"\n"), 0o600))
	s.run(append([]string{path}, args...))
	t.Cleanup(s.Kill)
	return s
}

func (s *Server) run(args []string) {
	s.t.Helper()
	log, err := os.Create(filepath.Join(s.dir, "log"))
	require.NoError(s.t, err)
	defer log.Close()
	cmd, exited := exec.Command("redis-server", args...), make(chan struct{})
	cmd.Dir, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr = s.dir, log, log, processAttributes()
	require.NoError(s.t, cmd.Start())
	s.cmd, s.exited = cmd, exited
	go func() {
		_ = cmd.Wait()
		close(exited)
	}()
	// The log, unlike a ping, cannot be answered by some other server on the port.
	waitFor(s.t, "redis-server to start", func() bool {
		text, _ := os.ReadFile(log.Name())
		select {
		case <-exited:
			s.t.Fatalf("redis-server exited:\n%s", text)
		default:
		}
		return strings.Contains(string(text), "Ready to accept connections") || strings.Contains(string(text), "+monitor")
	})
}

// Client returns a client with default options, closed when the test ends.
func (s *Server) Client() *redis.Client {
	return closeLater(s.t, redis.NewClient(&redis.Options{Addr: s.Addr}))
}

// Kill ends the server with SIGKILL, if it is running.
func (s *Server) Kill() {
	select {
	case <-s.exited: // Its process ID may be another's by now.
	default:
		kill(s.cmd.Process)
		<-s.exited
	}
}

// Restart kills the server and starts it again, on the same port and files.
func (s *Server) Restart() {
	s.t.Helper()
	s.Kill()
	s.run(s.cmd.Args[1:])
}

// Freeze stops the server with SIGSTOP: connections open, but nothing answers.
func (s *Server) Freeze() { setFrozen(s.t, s.cmd.Process, true) }

// Thaw undoes Freeze.
func (s *Server) Thaw() { setFrozen(s.t, s.cmd.Process, false) }

// SilenceClients turns off the log of go-redis, which reports every failed dial.
func SilenceClients() { redis.SetLogger(silentLogger{}) }

type silentLogger struct{}

func (silentLogger) Printf(context.Context, string, ...any) {}

func installed(t testing.TB) bool {
	t.Helper()
	_, err := exec.LookPath("redis-server")
	if err != nil && os.Getenv("CI") == "true" {
		t.Fatalf("CI=true, so redis-server is required: %v", err)
	}
	return err == nil
}

// freePort picks from below the ephemeral range, so that no outgoing connection
// takes the port while its server is down.
func freePort(t testing.TB) string {
	t.Helper()
	var port string
	waitFor(t, "a free port", func() bool {
		port = strconv.Itoa(12000 + rand.IntN(20000))
		l, err := net.Listen("tcp", net.JoinHostPort(host, port))
		return err == nil && l.Close() == nil
	})
	return port
}

func closeLater[C redis.UniversalClient](t testing.TB, client C) C {
	t.Cleanup(func() { _ = client.Close() })
	return client
}

func waitFor(t testing.TB, what string, done func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}
