package braceredis

import (
	"context"
	_ "embed"
	"encoding/json"
	"fmt"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/brace-go/brace"
)

//go:embed fleet.lua
var fleetSource string

var fleetScript = redis.NewScript(fleetSource)

// A fleetRequest is the script's argument. Times are in milliseconds.
type fleetRequest struct {
	Instance  string         `json:"instance"`
	Quorum    int            `json:"quorum"`
	HeadStart int64          `json:"head_start"` // the least that a failed prober gives the others
	Deadline  int64          `json:"deadline"`   // on Redis's clock; after it, the request only reads
	Claims    int64          `json:"claims"`     // made so far, so that an old request frees no newer lease
	Holds     int64          `json:"holds"`      // the number of the claim that stands, or 0
	Claim     *fleetLease    `json:"claim,omitempty"`
	Report    *fleetResult   `json:"report,omitempty"`
	Order     string         `json:"order,omitempty"` // an operator's
	Known     *fleetDecision `json:"known,omitempty"`
}

// A fleetDecision is the latest that an instance has heard, for the script to
// restore if Redis has gone back to an older copy of its data.
type fleetDecision struct {
	Born        int64  `json:"born"`
	Round       uint64 `json:"round"`
	Open        bool   `json:"open"`
	Forced      bool   `json:"forced"`
	ForcedUntil int64  `json:"forced_until"`
	Since       int64  `json:"since"`
	OpenFor     int64  `json:"open_for"`
	DownSince   int64  `json:"down_since"`
}

type fleetLease struct {
	Round uint64 `json:"round"`
	Lease int64  `json:"lease"`
}

type fleetResult struct {
	Round   uint64      `json:"round"`
	State   brace.State `json:"state"`
	Age     int64       `json:"age"`
	OpenFor int64       `json:"open_for"`
	Window  int64       `json:"window"`
}

// A fleetReply is the script's answer. Its int64 times are on Redis's clock.
type fleetReply struct {
	clockReading

	born             int64 // of the record; it changes if Redis loses its data
	round            uint64
	open, forced     bool
	forcedUntil      int64 // 0 if the order has no expiry
	since, downSince int64
	openFor          time.Duration

	timely    bool // the request was acted on
	granted   bool // the claim that it holds has the lease
	probeWait time.Duration
}

func (f *Fleet) send(ctx context.Context, req fleetRequest) (fleetReply, error) {
	arg, err := json.Marshal(req)
	if err != nil {
		return fleetReply{}, err
	}
	n, err := fleetScript.Run(ctx, f.client, f.keys, arg).Int64Slice()
	if err != nil {
		return fleetReply{}, err
	}
	if len(n) != 12 {
		return fleetReply{}, fmt.Errorf("the script returned %d numbers; want 12", len(n))
	}
	return fleetReply{
		clockReading: clockReading{received: time.Now(), now: n[0]},
		born:         n[1],
		round:        uint64(n[2]),
		open:         n[3] == 1,
		forced:       n[4] == 1,
		since:        n[5],
		openFor:      time.Duration(n[6]) * time.Millisecond,
		downSince:    n[7],
		timely:       n[8] == 1,
		granted:      n[9] == 1,
		probeWait:    time.Duration(n[10]) * time.Millisecond,
		forcedUntil:  n[11],
	}, nil
}

func (r *fleetReply) view() *brace.FleetView {
	v := &brace.FleetView{
		Round:     r.round,
		Forced:    r.forced,
		Since:     r.toLocal(r.since),
		OpenFor:   r.openFor,
		DownSince: r.toLocal(r.downSince),
	}
	if r.open {
		v.State = brace.StateOpen
	}
	return v
}

func (r *fleetReply) decision() *fleetDecision {
	return &fleetDecision{
		Born:        r.born,
		Round:       r.round,
		Open:        r.open,
		Forced:      r.forced,
		ForcedUntil: r.forcedUntil,
		Since:       r.since,
		OpenFor:     r.openFor.Milliseconds(),
		DownSince:   r.downSince,
	}
}
