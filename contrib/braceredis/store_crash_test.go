//go:build unix

package braceredis_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"io"
	mathrand "math/rand/v2"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace/bracehttp"
	"github.com/brace-go/brace/contrib/braceredis/internal/redistest"
	"github.com/brace-go/brace/dedup"
)

func TestNoChargeRunsTwiceWhileServersAreKilled(t *testing.T) {
	if addr := os.Getenv("CHARGES_REDIS"); addr != "" {
		serveCharges(t, addr, os.Getenv("CHARGES_LEDGER"))
		return
	}
	const charges, copies = 5000, 3
	ledgerPath := filepath.Join(t.TempDir(), "ledger")
	env := []string{"CHARGES_REDIS=" + redistest.Start(t).Addr, "CHARGES_LEDGER=" + ledgerPath}
	servers := make([]*chargeServer, 4)
	for i := range servers {
		servers[i] = startChargeServer(t, env)
	}

	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	client := &chargeClient{servers: servers, http: http.Client{Transport: &http.Transport{MaxIdleConnsPerHost: 100}}}
	defer client.http.CloseIdleConnections()
	receipts := make([][copies]string, charges)
	inFlight := make(chan struct{}, 48*copies)
	random, kills := mathrand.New(mathrand.NewPCG(1, 2)), 0
	var wg sync.WaitGroup
	for key := range charges {
		if random.IntN(200) == 0 {
			servers[random.IntN(len(servers))].killAndRestart(t)
			kills++
		}
		for n := range copies {
			inFlight <- struct{}{}
			wg.Go(func() {
				receipts[key][n] = client.charge(ctx, key, n)
				<-inFlight
			})
		}
	}
	wg.Wait()
	require.NoError(t, ctx.Err(), "some charges never got a final answer")

	text, err := os.ReadFile(ledgerPath)
	require.NoError(t, err)
	ledger := map[string]string{}
	for line := range strings.Lines(string(text)) {
		key, receipt, _ := strings.Cut(strings.TrimSpace(line), " ")
		require.Empty(t, ledger[key], "charge %s ran twice", key)
		ledger[key] = receipt
	}
	confirmed := map[int]bool{}
	for key := range receipts {
		for _, receipt := range receipts[key] {
			if receipt != "" {
				confirmed[key] = true
				require.Equal(t, ledger[strconv.Itoa(key)], receipt, "the receipt of charge %d", key)
			}
		}
	}
	assert.Greater(t, len(confirmed), charges/2)
	assert.Positive(t, client.broken.Load(), "no kill interrupted a request")
	t.Logf("%d kills broke %d requests; %d charges in the ledger, %d confirmed, %d with an unknown outcome",
		kills, client.broken.Load(), len(ledger), len(confirmed), charges-len(confirmed))
}

// serveCharges is a server process. Its ledger is a file, which Redis cannot affect.
func serveCharges(t *testing.T, redisAddr, ledgerPath string) {
	ledger, err := os.OpenFile(ledgerPath, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	require.NoError(t, err)
	listener, err := net.FileListener(os.NewFile(3, "listener"))
	require.NoError(t, err)
	once := bracehttp.Idempotency(bracehttp.IdempotencyConfig{
		Store: storeOn(storeClient(t, redis.Options{Addr: redisAddr})),
		Scope: func(*http.Request) string { return "shop" },
		Dedup: dedup.Config{Lease: 500 * time.Millisecond},
	})
	go func() {
		_ = http.Serve(listener, once(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			receipt := rand.Text()
			_, _ = fmt.Fprintln(ledger, r.Header.Get("Idempotency-Key"), receipt)
			time.Sleep(2 * time.Millisecond) // charged but not recorded: the worst time to die
			_, _ = io.WriteString(w, receipt)
		})))
	}()
	_, _ = io.Copy(io.Discard, os.Stdin) // until the parent is gone
}

// chargeServer runs this test binary on a socket that outlives each process.
type chargeServer struct {
	url    string
	env    []string
	socket *os.File
	cmd    *exec.Cmd
}

func startChargeServer(t *testing.T, env []string) *chargeServer {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	require.NoError(t, err)
	defer listener.Close()
	socket, err := listener.File()
	require.NoError(t, err)
	s := &chargeServer{url: "http://" + listener.Addr().String(), env: env, socket: socket}
	s.start(t)
	t.Cleanup(func() {
		s.kill()
		_ = socket.Close()
	})
	return s
}

func (s *chargeServer) start(t *testing.T) {
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$")
	cmd.Env = append(os.Environ(), append(s.env, "GORACE=halt_on_error=1")...)
	cmd.ExtraFiles, cmd.Stderr = []*os.File{s.socket}, os.Stderr
	_, err := cmd.StdinPipe()
	require.NoError(t, err)
	require.NoError(t, cmd.Start())
	s.cmd = cmd
}

func (s *chargeServer) kill() {
	_ = s.cmd.Process.Kill()
	_ = s.cmd.Wait()
}

func (s *chargeServer) killAndRestart(t *testing.T) {
	s.kill()
	assert.Equal(t, "signal: killed", s.cmd.ProcessState.String(), "the server had died by itself")
	s.start(t)
}

type chargeClient struct {
	servers []*chargeServer
	http    http.Client
	broken  atomic.Int32
}

// charge tries each server in turn for a receipt, or "" if the outcome is unknown.
func (c *chargeClient) charge(ctx context.Context, key, turn int) string {
	for ; ctx.Err() == nil; turn++ {
		req, _ := http.NewRequestWithContext(ctx, http.MethodPost, c.servers[(key+turn)%len(c.servers)].url, strings.NewReader("10"))
		req.GetBody = nil // so that net/http does not hide a broken request by repeating it
		req.Header.Set("Idempotency-Key", strconv.Itoa(key))
		resp, err := c.http.Do(req)
		if err != nil {
			c.broken.Add(1)
			continue
		}
		body, err := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		if err == nil && resp.StatusCode == http.StatusOK {
			return string(body)
		}
		if strings.Contains(string(body), "idempotency-outcome-unknown") {
			break
		}
	}
	return ""
}
