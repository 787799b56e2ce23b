package httpfaults

import (
	"context"
	"encoding/binary"
	"fmt"
	"io"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
)

// A record answers one lookup of a name. No addresses is a server failure.
type record func() []netip.Addr

var (
	records   sync.Map // from a name's first label
	lastLabel atomic.Int64
)

// newName returns a name that only this process can resolve.
func newName(r record) string {
	label := fmt.Sprint("host", lastLabel.Add(1))
	records.Store(label, r)
	return label + ".origin.test"
}

// dialNameServer reaches a name server in memory, whatever address is asked for.
func dialNameServer(context.Context, string, string) (net.Conn, error) {
	client, server := net.Pipe()
	go func() {
		defer server.Close()
		var length uint16
		if binary.Read(server, binary.BigEndian, &length) != nil {
			return
		}
		query := make([]byte, length)
		if _, err := io.ReadFull(server, query); err == nil {
			reply := answerQuery(query)
			_, _ = server.Write(append(binary.BigEndian.AppendUint16(nil, uint16(len(reply))), reply...))
		}
	}()
	return client, nil
}

// answerQuery speaks just enough of RFC 1035 for A records.
func answerQuery(query []byte) []byte {
	const header, typeA, serverFailure, noSuchName = 12, 1, 2, 3
	end := header
	for query[end] != 0 {
		end += 1 + int(query[end])
	}
	reply := append([]byte{query[0], query[1], 0x85, 0x80, 0, 1, 0, 0, 0, 0, 0, 0}, query[header:end+5]...)

	r, known := records.Load(string(query[header+1:][:query[header]]))
	if !known {
		reply[3] |= noSuchName
		return reply
	}
	if query[end+2] != typeA {
		return reply
	}
	addresses := r.(record)()
	if reply[7] = byte(len(addresses)); len(addresses) == 0 {
		reply[3] |= serverFailure
	}
	for _, address := range addresses {
		reply = append(append(reply, 0xc0, header, 0, typeA, 0, 1, 0, 0, 0, 0, 0, 4), address.AsSlice()...)
	}
	return reply
}
