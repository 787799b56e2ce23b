package bracehttp

import (
	"context"
	"net"
	"time"
)

// dialStagger is how long a dial is left alone before the host's next address is
// tried beside it. It lets net.Dialer start the other IP family first, at 300 ms.
const dialStagger = 400 * time.Millisecond

// maxExtraDials bounds the addresses that one dial tries beside the first.
const maxExtraDials = 4

// A dialer races a host's addresses, as in Happy Eyeballs (RFC 8305). By itself
// a net.Dialer tries those of one family in turn, so a first one that drops
// packets takes seconds from every new connection.
type dialer struct{ net.Dialer }

// dial returns the first connection that is made. The standard dial runs to its
// end, and only its error counts, so the race can only add to what succeeds.
func (d dialer) dial(ctx context.Context, network, address string) (net.Conn, error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()

	rescued := make(chan net.Conn, 1)
	timer := time.AfterFunc(dialStagger, func() { rescued <- d.dialOthers(ctx, network, address, cancel) })
	conn, err := d.DialContext(ctx, network, address)
	if timer.Stop() {
		return conn, err
	}
	cancel()
	other := <-rescued
	if other == nil {
		return conn, err
	}
	if conn != nil {
		_ = conn.Close()
	}
	return other, nil
}

// dialOthers dials the host's addresses from the second on, one more at each
// dialStagger. It calls stop, which ends ctx, once one has connected, and returns
// that connection or nil.
func (d dialer) dialOthers(ctx context.Context, network, address string, stop func()) (won net.Conn) {
	host, port, _ := net.SplitHostPort(address)
	ips, _ := net.DefaultResolver.LookupIPAddr(ctx, host) // the standard dial reports what is wrong
	if len(ips) < 2 {
		return nil
	}
	// The first comes last, and is not left out: a name server may rotate its
	// answers, so this list need not start where the standard dial's did.
	others := append(ips[1:], ips[0])[:min(len(ips), maxExtraDials)]
	results := make(chan net.Conn)
	for i, ip := range others {
		go func() {
			pause(ctx, time.Duration(i)*dialStagger)
			conn, _ := d.DialContext(ctx, network, net.JoinHostPort(ip.String(), port))
			results <- conn
		}()
	}
	for range others {
		if conn := <-results; conn != nil && won == nil {
			won = conn
			stop()
		} else if conn != nil {
			_ = conn.Close()
		}
	}
	return won
}
