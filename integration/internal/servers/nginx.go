package servers

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"
)

const nginxConfig = `
daemon off;
master_process off;
pid nginx.pid;
events {}
http {
	access_log off;
	client_body_temp_path body;
	proxy_temp_path proxy;
	fastcgi_temp_path fastcgi;
	uwsgi_temp_path uwsgi;
	scgi_temp_path scgi;
	%s
	server {
		listen %s;
		%s
	}
}`

// Nginx returns the URL of an nginx with the given directives in its http and server blocks.
func Nginx(t testing.TB, http, server string) (url string) {
	dir, address := t.TempDir(), freeAddress(t)
	config := filepath.Join(dir, "nginx.conf")
	require.NoError(t, os.WriteFile(config, fmt.Appendf(nil, nginxConfig, http, address, server), 0o600))
	start(t, exec.Command(find(t, "nginx"), "-p", dir, "-c", config, "-e", "stderr"), address)
	return "http://" + address
}
