package balance

import "math"

const (
	// significance is the log-likelihood ratio from which failures are not put
	// down to chance: about one false alarm in a million.
	significance = 14
	// An endpoint is no outlier while it answers this share of what its peers do.
	tolerance = 0.8
	// minMisses is the fewest from which anything is concluded.
	minMisses = 3
)

// A tally counts attempts that were answered, and those that were not.
type tally struct{ hits, misses float64 }

func (t *tally) add(hit bool) {
	if hit {
		t.hits++
	} else {
		t.misses++
	}
}

func (t tally) plus(u tally) tally  { return tally{t.hits + u.hits, t.misses + u.misses} }
func (t tally) minus(u tally) tally { return tally{t.hits - u.hits, t.misses - u.misses} }
func (t tally) total() float64      { return t.hits + t.misses }

// logLikelihood is that of the tally under its own rate of hits.
func (t tally) logLikelihood() float64 { return xLogX(t.hits) + xLogX(t.misses) - xLogX(t.total()) }

func xLogX(x float64) float64 { return x * math.Log(max(x, 1)) }

// An episode compares an endpoint with its peers over the same stretch of time.
// It begins with a miss, and ends once the endpoint has kept up with them, as
// the sum of a CUSUM test returns to zero. The zero value is no episode.
type episode struct {
	own    tally
	before tally // the pool's, when the episode began
}

// add counts an attempt of the endpoint's, which pool does not include yet.
func (ep *episode) add(hit bool, pool tally) {
	if ep.own.misses == 0 {
		if hit {
			return
		}
		ep.before = pool
	}
	peers := ep.peers(pool)
	ep.own.add(hit)
	if hit && !ep.lags(peers) {
		*ep = episode{}
	}
}

func (ep *episode) peers(pool tally) tally { return pool.minus(ep.before).minus(ep.own) }

func (ep *episode) lags(peers tally) bool {
	return ep.own.hits*peers.total() < tolerance*peers.hits*ep.own.total()
}

// outlier is a G-test of whether the endpoint misses more often than its peers.
func (ep *episode) outlier(pool tally) bool {
	peers := ep.peers(pool)
	return ep.own.misses >= minMisses && ep.lags(peers) &&
		ep.own.logLikelihood()+peers.logLikelihood()-ep.own.plus(peers).logLikelihood() >= significance
}

// suspect reports whether nearly all of the pool's misses are the endpoint's. It
// needs less evidence than outlier, and none of the peers need have answered yet.
func (ep *episode) suspect(pool tally) bool {
	return ep.own.misses >= minMisses && ep.own.misses > tolerance*(ep.own.misses+ep.peers(pool).misses)
}

// A streak tells an outage from the runs of failures that are usual for a pool,
// which are long if a part of what is behind its endpoints is broken.
type streak struct {
	length  float64 // failures since the latest answer
	usual   float64 // an EWMA of the length at each answer
	unusual float64 // the length that is significant; set as a streak begins
}

// minStreak is more than the attempts of one bad request.
const minStreak = 5

func (s *streak) fail() {
	if s.length == 0 {
		failureRate := s.usual / (1 + s.usual) // lengths are geometric
		s.unusual = max(significance/-math.Log(failureRate), minStreak)
	}
	s.length++
}

func (s *streak) end() {
	s.usual += (min(s.length, s.unusual) - s.usual) / 32
	s.length = 0
}

func (s *streak) halfSignificant() bool { return s.length > 0 && 2*s.length >= s.unusual }
func (s *streak) significant() bool     { return s.length > 0 && s.length >= s.unusual }
