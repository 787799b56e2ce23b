// Package pgtest starts a throwaway PostgreSQL server on a free loopback port.
package pgtest

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"time"
)

// ErrNotInstalled means that there is no server to start.
var ErrNotInstalled = errors.New("PostgreSQL is not installed: found no initdb on PATH or in /usr/lib/postgresql")

// Skippable reports whether err, from [Start] or [StartPgBouncer], excuses the
// tests that need a server. With CI=true nothing does.
func Skippable(err error) bool {
	return (errors.Is(err, ErrNotInstalled) || errors.Is(err, errNoPgBouncer)) && os.Getenv("CI") != "true"
}

const host = "127.0.0.1"

// Server is a running postgres or pgbouncer, with its files in a temporary directory.
type Server struct {
	// URL connects as the superuser.
	URL string

	bin, dir, port string
	attr           *syscall.SysProcAttr
	process        *os.Process
	exited         chan struct{}
}

// Start returns once the server takes connections. Call [Server.Stop] afterwards.
func Start() (_ *Server, err error) {
	bin, err := findPrograms()
	if err != nil {
		return nil, err
	}
	s, err := newServer()
	if err != nil {
		return nil, err
	}
	defer s.stopAfterError(&err)
	s.bin = bin
	password := rand.Text()
	passwordFile := filepath.Join(s.dir, "password")
	if err := os.WriteFile(passwordFile, []byte(password), 0o600); err != nil {
		return nil, err
	}
	if s.attr, err = unprivileged(s.dir, passwordFile); err != nil {
		return nil, err
	}
	initdb := s.command("initdb", "--username=brace", "--auth=password", "--pwfile="+passwordFile,
		"--no-sync", "--no-locale", "--encoding=UTF8")
	if output, err := initdb.CombinedOutput(); err != nil {
		return nil, fmt.Errorf("initdb: %w\n%s", err, output)
	}
	if s.port, err = freePort(); err != nil {
		return nil, err
	}
	s.URL = fmt.Sprintf("postgres://brace:%s@%s/postgres?sslmode=disable", password, net.JoinHostPort(host, s.port))
	if err := s.Resume(); err != nil {
		return nil, err
	}
	return s, nil
}

func newServer() (*Server, error) {
	dir, err := os.MkdirTemp("", "pgtest")
	return &Server{dir: dir}, err
}

func (s *Server) stopAfterError(err *error) {
	if *err != nil {
		s.Stop()
	}
}

// Crash ends the server without a checkpoint, so that it must recover from its log.
func (s *Server) Crash() { s.end(syscall.SIGQUIT) }

// Demote restarts the server as a standby, which only reads.
func (s *Server) Demote() error {
	s.end(syscall.SIGINT)
	if err := os.WriteFile(filepath.Join(s.dir, "data", "standby.signal"), nil, 0o666); err != nil {
		return err
	}
	return s.Resume()
}

func (s *Server) end(signal os.Signal) {
	if s.process == nil {
		return
	}
	if err := s.process.Signal(signal); err != nil {
		_ = s.process.Kill()
	}
	<-s.exited
}

// Resume starts the server after [Server.Crash], on the same port and files.
func (s *Server) Resume() error {
	// Without fsync, only a crash of the whole machine loses a commit.
	return s.run(s.command("postgres", "-h", host, "-p", s.port, "-F", "-N", "200", "-c", "unix_socket_directories="),
		"is ready to accept")
}

// run starts cmd, and returns once its log says that it is ready.
func (s *Server) run(cmd *exec.Cmd, ready string) error {
	log, err := os.Create(filepath.Join(s.dir, "log"))
	if err != nil {
		return err
	}
	defer log.Close()
	cmd.Stdout, cmd.Stderr = log, log
	if err := cmd.Start(); err != nil {
		return err
	}
	exited := make(chan struct{})
	s.process, s.exited = cmd.Process, exited
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	go func() {
		_ = cmd.Wait()
		cancel()
		close(exited)
	}()
	for ; ctx.Err() == nil; time.Sleep(20 * time.Millisecond) {
		if text, _ := os.ReadFile(log.Name()); strings.Contains(string(text), ready) {
			return nil
		}
	}
	text, _ := os.ReadFile(log.Name())
	return fmt.Errorf("%s did not start:\n%s", filepath.Base(cmd.Path), text)
}

// Stop ends the server and deletes its files.
func (s *Server) Stop() {
	s.Crash()
	_ = os.RemoveAll(s.dir)
}

func (s *Server) command(program string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(s.bin, program), append(args, "-D", filepath.Join(s.dir, "data"))...)
	cmd.Dir, cmd.SysProcAttr = s.dir, s.attr
	return cmd
}

// findPrograms looks on PATH, then where Debian keeps them.
func findPrograms() (dir string, err error) {
	debian, _ := filepath.Glob("/usr/lib/postgresql/*/bin/initdb")
	for _, name := range append([]string{"initdb"}, debian...) {
		if path, err := exec.LookPath(name); err == nil {
			return filepath.Dir(path), nil
		}
	}
	return "", ErrNotInstalled
}

// freePort picks from below the ephemeral range, so that no outgoing connection
// takes the port while its server is down.
func freePort() (port string, err error) {
	for range 100 {
		port = strconv.Itoa(10000 + mathrand.IntN(2000))
		var l net.Listener
		if l, err = net.Listen("tcp", net.JoinHostPort(host, port)); err == nil {
			return port, l.Close()
		}
	}
	return "", err
}
