package httpfaults

import (
	"fmt"
	"net"
	"net/netip"
	"net/url"
	"strconv"
	"sync/atomic"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// dropSYNs listens at a loopback address with a queue of one, and fills it.
// Linux then ignores further attempts to connect.
func dropSYNs(t *testing.T, ip netip.Addr, port int) {
	fd, err := syscall.Socket(syscall.AF_INET, syscall.SOCK_STREAM, 0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = syscall.Close(fd) })
	require.NoError(t, syscall.Bind(fd, &syscall.SockaddrInet4{Addr: ip.As4(), Port: port}))
	require.NoError(t, syscall.Listen(fd, 0))
	for range 10 {
		conn, err := net.DialTimeout("tcp", netip.AddrPortFrom(ip, uint16(port)).String(), 100*time.Millisecond)
		if err != nil {
			return
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	t.Skip("this kernel accepts connections past the backlog")
}

func TestLaterAddressIsReachedWhenTheFirstDropSYNs(t *testing.T) {
	for _, dead := range [][]string{{"127.0.0.2"}, {"127.0.0.2", "127.0.0.3"}} {
		address, err := url.Parse(newOrigin(t, true).url)
		require.NoError(t, err)
		port, _ := strconv.Atoi(address.Port())
		var ips []netip.Addr
		for _, ip := range dead {
			ips = append(ips, netip.MustParseAddr(ip))
			dropSYNs(t, ips[len(ips)-1], port)
		}
		name := newName(func() []netip.Addr { return append(ips, netip.MustParseAddr("127.0.0.1")) })

		dep := dependency(t, brace.Config{}) // 5 s, in which plain net/http does not get past the first
		assert.NoError(t, post.send(t.Context(), newClient(t, dep), fmt.Sprintf("https://%s:%d", name, port)))
		assert.EqualValues(t, 1, dep.Stats().Attempts)
	}
}

func TestLiveAddressIsReachedWhenTheNameServerRotatesItsAnswers(t *testing.T) {
	address, err := url.Parse(newOrigin(t, true).url)
	require.NoError(t, err)
	port, _ := strconv.Atoi(address.Port())
	dead, live := netip.MustParseAddr("127.0.0.2"), netip.MustParseAddr("127.0.0.1")
	dropSYNs(t, dead, port)
	var asked atomic.Bool
	name := newName(func() []netip.Addr {
		if asked.Swap(true) {
			return []netip.Addr{live, dead}
		}
		return []netip.Addr{dead, live}
	})

	dep := dependency(t, brace.Config{Retry: brace.RetryConfig{Disabled: true}})
	assert.NoError(t, post.send(t.Context(), newClient(t, dep), fmt.Sprintf("https://%s:%d", name, port)))
}
