package servers

import (
	"net"
	"os/exec"
	"os/user"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// MariaDB returns the DSN of an empty database, for go-sql-driver/mysql.
func MariaDB(t testing.TB) (dsn string) {
	dir, address := t.TempDir(), freeAddress(t)
	host, port, err := net.SplitHostPort(address)
	require.NoError(t, err)
	me, err := user.Current()
	require.NoError(t, err)
	shared := []string{"--no-defaults", "--datadir=" + filepath.Join(dir, "data"), "--user=" + me.Username, "--innodb-log-file-size=8M"}

	install := exec.Command(find(t, "mariadb-install-db"), slices.Concat(shared, []string{"--auth-root-authentication-method=normal"})...)
	output, err := install.CombinedOutput()
	require.NoError(t, err, "%s", output)
	listen := []string{"--bind-address=" + host, "--port=" + port, "--socket=", "--innodb-flush-log-at-trx-commit=0"}
	start(t, exec.Command(find(t, "mariadbd"), slices.Concat(shared, listen)...), address)
	return "root@tcp(" + address + ")/test"
}
