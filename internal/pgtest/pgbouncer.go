package pgtest

import (
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"os/exec"
	"path"
	"path/filepath"
)

var errNoPgBouncer = errors.New("PgBouncer is not installed: found no pgbouncer on PATH or in /usr/sbin")

// Round robin gives each transaction another server process than the last.
const pgBouncerConfig = `[databases]
%[1]s = host=%[2]s port=%[3]s connect_query='SET search_path = %[4]s'
[pgbouncer]
listen_addr = %[2]s
listen_port = %[5]s
unix_socket_dir =
auth_type = plain
auth_file = users
pool_mode = transaction
default_pool_size = 4
server_round_robin = 1
`

// StartPgBouncer starts a pooler in transaction mode, in front of a schema of
// the server at serverURL. Call [Server.Stop] afterwards.
func StartPgBouncer(serverURL, schema string) (_ *Server, err error) {
	program, err := exec.LookPath("pgbouncer")
	if err != nil {
		if program, err = exec.LookPath("/usr/sbin/pgbouncer"); err != nil {
			return nil, errNoPgBouncer
		}
	}
	behind, err := url.Parse(serverURL)
	if err != nil {
		return nil, err
	}
	database := path.Base(behind.Path)
	password, _ := behind.User.Password()
	s, err := newServer()
	if err != nil {
		return nil, err
	}
	defer s.stopAfterError(&err)
	if s.port, err = freePort(); err != nil {
		return nil, err
	}
	config, users := filepath.Join(s.dir, "pgbouncer.ini"), filepath.Join(s.dir, "users")
	if err := errors.Join(
		os.WriteFile(config, fmt.Appendf(nil, pgBouncerConfig, database, host, behind.Port(), schema, s.port), 0o600),
		os.WriteFile(users, fmt.Appendf(nil, "%q %q\n", behind.User.Username(), password), 0o600),
	); err != nil {
		return nil, err
	}
	cmd := exec.Command(program, config)
	cmd.Dir = s.dir
	if cmd.SysProcAttr, err = unprivileged(s.dir, config, users); err != nil {
		return nil, err
	}
	s.URL = fmt.Sprintf("postgres://%s@%s/%s?sslmode=disable", behind.User, net.JoinHostPort(host, s.port), database)
	if err := s.run(cmd, "process up"); err != nil {
		return nil, err
	}
	return s, nil
}
