package scenario

import "time"

const ms = time.Millisecond

// Grid returns every fault at each of a fixed set of points. High rates cost
// the most to run, so they have fewer points.
func Grid() (all []Scenario) {
	var points []Point
	for _, rate := range []float64{5, 20, 100, 500} {
		for _, service := range []time.Duration{2 * ms, 20 * ms, 100 * ms, 400 * ms} {
			for _, times := range []float64{3, 8, 25} {
				points = append(points, Point{rate, service, scale(service, times)})
			}
		}
	}
	points = append(points,
		Point{2000, 400 * ms, 1200 * ms}, Point{2000, 400 * ms, 10_000 * ms}, Point{5000, 20 * ms, 60 * ms},
	)
	for i, p := range points {
		all = append(all, p.Faults(uint64(i), 10)...)
	}
	return all
}

// Faults returns the five faults at p, and the crawl.
func (p Point) Faults(seed uint64, surge float64) []Scenario {
	return p.with(seed, Hiccup, Brownout, Outage, Flaky, Surge(surge), Crawl)
}
