package report

import (
	"fmt"
	"image/color"
	"os"
	"testing"
	"time"

	"github.com/stretchr/testify/require"
	"gonum.org/v1/plot"
	"gonum.org/v1/plot/font"
	"gonum.org/v1/plot/plotter"
	"gonum.org/v1/plot/vg"
	"gonum.org/v1/plot/vg/draw"
	"gonum.org/v1/plot/vg/vgimg"

	"github.com/brace-go/brace/bench/scenario"
)

type run struct {
	client string
	fault  scenario.Fault
}

type results map[run]*scenario.Result

var (
	orange    = color.RGBA{R: 213, G: 94, A: 255}
	blue      = color.RGBA{G: 114, B: 178, A: 255}
	lightBlue = color.RGBA{R: 158, G: 202, B: 235, A: 255}
	grey      = color.Gray{Y: 228}
)

func init() { plot.DefaultFont = font.Font{Typeface: "Liberation", Variant: "Sans"} }

// plotFault gives each client a panel, as their lines would hide each other in one.
func plotFault(t *testing.T, file string, all results, f scenario.Fault, what string) {
	const top = 16_500
	var panels []*plot.Plot
	for i, c := range scenario.Clients {
		r := all[run{c.Name, f}]
		p := newPanel(fmt.Sprintf("%s: %.0f%% goodput", c.Name, 100*r.Goodput()))

		fault := faultArea(t, scenario.FaultStart, f.End(), 0, top)
		succeeded, requests := perSecond(t, &r.Succeeded), perSecond(t, &r.Requests)
		succeeded.FillColor, succeeded.Width = lightBlue, 0
		requests.Color, requests.Width = orange, vg.Points(1.5)
		p.Add(fault, succeeded, requests)

		p.X.Min, p.X.Max, p.Y.Min, p.Y.Max = 0, scenario.Length.Seconds(), 0, top
		p.X.Tick.Marker, p.Y.Tick.Marker = ticks(15, 60), ticks(5000, top)
		p.X.Label.Text, p.Y.Label.Text = "seconds", "per second"
		if i == 0 || i == len(scenario.Clients)-1 {
			p.Legend.Add("load on the dependency", requests)
			p.Legend.Add("calls that succeed", succeeded)
			p.Legend.Add("fault", fault)
		}
		panels = append(panels, p)
	}
	save(t, file, "5,000 calls a second, and "+what, [][]*plot.Plot{panels[:3], panels[3:]})
}

func faultArea(t *testing.T, start, end time.Duration, bottom, top float64) *plotter.Polygon {
	from, to := start.Seconds(), end.Seconds()
	area, err := plotter.NewPolygon(plotter.XYs{{X: from, Y: bottom}, {X: to, Y: bottom}, {X: to, Y: top}, {X: from, Y: top}})
	require.NoError(t, err)
	area.Color, area.Width = grey, 0
	return area
}

func perSecond(t *testing.T, s *scenario.Series) *plotter.Line {
	step := scenario.Step.Seconds()
	var points plotter.XYs
	for i, n := range s {
		points = append(points, plotter.XY{X: (float64(i) + 0.5) * step, Y: n / step})
	}
	line, err := plotter.NewLine(points)
	require.NoError(t, err)
	return line
}

func plotJitters(t *testing.T, file string) {
	const bin, shown, top = 20 * time.Millisecond, 4 * time.Second, 100
	var panels []*plot.Plot
	for _, s := range scenario.Strategies[1:] {
		writes, took := scenario.Contend(t, s, 1)
		bars := &plotter.Histogram{Bins: make([]plotter.HistogramBin, shown/bin), FillColor: blue}
		for i := range bars.Bins {
			bars.Bins[i].Min, bars.Bins[i].Max = float64(i)*bin.Seconds(), float64(i+1)*bin.Seconds()
		}
		for _, at := range writes {
			if at < shown {
				bars.Bins[at/bin].Weight++
			}
		}
		p := newPanel(fmt.Sprintf("%s: %d writes, done in %.1f s", s.Name, len(writes), took.Seconds()))
		p.Add(bars)
		p.Y.Max, p.X.Tick.Marker, p.Y.Tick.Marker = top, ticks(1, shown.Seconds()), ticks(25, top)
		p.X.Label.Text, p.Y.Label.Text = "seconds", "writes in 20 ms"
		panels = append(panels, p)
	}
	save(t, file, "100 clients contend for one row: when their writes arrive", [][]*plot.Plot{panels[:2], panels[2:]})
}

func newPanel(title string) *plot.Plot {
	p := plot.New()
	p.Title.Text, p.Title.TextStyle.Font.Size, p.Title.Padding = title, 13, 4
	p.Legend.Top, p.Legend.TextStyle.Font.Size = true, 10
	p.X.Label.TextStyle.Font.Size, p.Y.Label.TextStyle.Font.Size = 10, 10
	return p
}

func ticks(step, last float64) (all plot.ConstantTicks) {
	for v := 0.0; v <= last; v += step {
		all = append(all, plot.Tick{Value: v, Label: count(v)})
	}
	return all
}

func save(t *testing.T, file, title string, panels [][]*plot.Plot) {
	image := vgimg.NewWith(vgimg.UseWH(11*vg.Inch, 5.8*vg.Inch), vgimg.UseDPI(130))
	canvas := draw.New(image)
	style := panels[0][0].Title.TextStyle
	style.Font.Size = 17
	canvas.FillText(style, vg.Point{X: canvas.Center().X, Y: canvas.Max.Y - 8}, title)

	tiles := draw.Tiles{Rows: len(panels), Cols: len(panels[0]), PadTop: 42, PadBottom: 6, PadLeft: 6, PadRight: 12, PadX: 14, PadY: 14}
	for i, row := range plot.Align(panels, tiles, canvas) {
		for j, tile := range row {
			panels[i][j].Draw(tile)
		}
	}
	out, err := os.Create(images + file)
	require.NoError(t, err)
	defer out.Close()
	_, err = vgimg.PngCanvas{Canvas: image}.WriteTo(out)
	require.NoError(t, err)
}
