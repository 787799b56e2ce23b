package report

import (
	"fmt"
	"image/color"
	"slices"
	"testing"

	"gonum.org/v1/plot"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"

	"github.com/brace-go/brace/bench/scenario"
)

func TestOverloads(t *testing.T) {
	onlyOnUpdate(t)
	tb := newTable("Scenario", scenario.TimeoutOnly.Name, scenario.FailsafeTuned.Name, scenario.Brace.Name)
	var panels [][]*plot.Plot
	for _, o := range scenario.Overloads(scenario.OverloadReference, 1) {
		cells := []string{o.Name}
		var row []*plot.Plot
		for _, c := range []scenario.Client{scenario.TimeoutOnly, scenario.FailsafeFor(o), scenario.Brace} {
			r := scenario.RunOverload(t, o, c)
			cells, row = append(cells, overloadCell(r)), append(row, plotLatency(t, c.Name, r))
		}
		tb.row(cells...)
		if slices.Contains([]string{"loose timeout", "priority"}, o.Name) {
			panels = append(panels, row)
		}
	}
	tb.publish(t, "scenarios", "overloads")
	panels[0][0].Legend.Add("median", &plotter.Line{LineStyle: latencyStyle(blue)})
	panels[0][0].Legend.Add("p99", &plotter.Line{LineStyle: latencyStyle(orange)})
	save(t, "overload.png", "Latency of successful calls: half speed with a 5 s timeout, and threefold traffic by priority", panels)
}

// overloadCell leads with the figure that the scenario is judged on.
func overloadCell(r *scenario.OverloadResult) string {
	share := r.Goodput
	switch {
	case r.Hangs == 1:
		return "load " + ratio(r.Load)
	case r.Target.Served > 0:
		share = r.Served
	}
	return fmt.Sprintf("%.0f%%; %.1f, %.0f", 100*share, r.Median, r.P99)
}

func plotLatency(t *testing.T, client string, r *scenario.OverloadResult) *plot.Plot {
	const bottom, top = 10, 10_000 // milliseconds
	title := fmt.Sprintf("%s: %.0f%% goodput", client, 100*r.Goodput)
	if r.Background > 0 {
		title = fmt.Sprintf("%s: %.0f%% of the important calls", client, 100*r.Served)
	}
	p := newPanel(title)
	p.Add(faultArea(t, scenario.OverloadStart, scenario.OverloadEnd, bottom, top))

	// A step with no success leaves a gap.
	var medians, p99s plotter.XYs
	for i, step := range append(r.Timeline(), scenario.Interval{}) {
		if step.Succeeded > 0 {
			x := (float64(i) + 0.5) * scenario.Step.Seconds()
			medians = append(medians, plotter.XY{X: x, Y: 1000 * step.Median.Seconds()})
			p99s = append(p99s, plotter.XY{X: x, Y: 1000 * step.P99.Seconds()})
		} else if len(medians) > 0 {
			p.Add(&plotter.Line{XYs: p99s, LineStyle: latencyStyle(orange)}, &plotter.Line{XYs: medians, LineStyle: latencyStyle(blue)})
			medians, p99s = nil, nil
		}
	}

	p.X.Min, p.X.Max, p.Y.Min, p.Y.Max, p.Y.Scale = 0, scenario.OverloadLength.Seconds(), bottom, top, plot.LogScale{}
	p.X.Tick.Marker = ticks(10, p.X.Max)
	p.Y.Tick.Marker = plot.ConstantTicks{{Value: 10, Label: "10 ms"}, {Value: 100, Label: "100 ms"}, {Value: 1000, Label: "1 s"}, {Value: top, Label: "10 s"}}
	p.X.Label.Text = "seconds"
	return p
}

func latencyStyle(c color.Color) draw.LineStyle {
	return draw.LineStyle{Color: c, Width: vg.Points(1.5)}
}
