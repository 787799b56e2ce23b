package braceredis

import "time"

// A clockReading ties Redis's clock to this host's, so that the two need not
// agree. It takes Redis's time as of the instant that the reply was received, so
// a time converted to Redis's clock errs early.
type clockReading struct {
	received time.Time
	now      int64 // in Unix milliseconds, on Redis's clock
}

func (r *clockReading) toLocal(t int64) time.Time {
	if t == 0 {
		return time.Time{}
	}
	return r.received.Add(time.Duration(t-r.now) * time.Millisecond)
}

// toRedis returns 0 until there has been a reply.
func (r *clockReading) toRedis(t time.Time) int64 {
	if r.now == 0 {
		return 0
	}
	return r.now + t.Sub(r.received).Milliseconds()
}
