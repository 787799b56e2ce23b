package bracedebug

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the page's parts
	"encoding/base64"
	"fmt"
	"html/template"
	"strings"
	"sync"
	"time"
)

var (
	//go:embed page.html
	layout string
	//go:embed page.css
	style string
	//go:embed page.js
	script string
)

// The style and the script are inside the page, so that it works at any path. The
// policy allows those two by their hashes, and no other.
var contentSecurityPolicy = "default-src 'none'; style-src " + hashSource(style) + "; script-src " + hashSource(script) +
	"; connect-src 'self'; img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"

func hashSource(text string) string {
	sum := sha256.Sum256([]byte(strings.ReplaceAll(text, "\r\n", "\n"))) // as a browser reads it
	return "'sha256-" + base64.StdEncoding.EncodeToString(sum[:]) + "'"
}

var page = sync.OnceValue(func() *template.Template {
	return template.Must(template.New("page").Funcs(template.FuncMap{
		"style":    func() template.CSS { return template.CSS(style) },
		"script":   func() template.JS { return template.JS(script) },
		"plain":    plain,
		"count":    count,
		"plural":   plural,
		"number":   number,
		"rate":     rate,
		"duration": duration,
		"setting":  setting,
		"span":     span,
		"clock":    clock,
		"explain":  explain,
		"ago":      func(t time.Time) string { return span(time.Since(t)) },
	}).Parse(layout))
})

func writePage(w *bytes.Buffer, r report) error { return page().Execute(w, r) }

// A tally is how many dependencies have one health.
type tally struct {
	Health health
	Count  int
}

// Tallies returns the worst first.
func (r report) Tallies() (all []tally) {
	for _, s := range r.Dependencies {
		if len(all) == 0 || all[len(all)-1].Health != s.Health {
			all = append(all, tally{Health: s.Health})
		}
		all[len(all)-1].Count++
	}
	return all
}

// Saved returns how many calls have succeeded only through a retry, a hedge or a standby.
func (r report) Saved() (calls int) {
	for _, s := range r.Dependencies {
		calls += s.Saved()
	}
	return calls
}

func (s status) Saved() int { return int(s.Stats.Saved) }

func (s status) InFlight() int { return max(s.Stats.AdaptiveLimit.InUse, s.Stats.Bulkhead.InUse) }

// Limit returns the tighter of the two limits, or 0 if there is none.
func (s status) Limit() int {
	fixed, adaptive := s.Stats.Bulkhead.Limit, s.Stats.AdaptiveLimit.Limit
	if fixed == 0 || adaptive == 0 {
		return fixed + adaptive
	}
	return min(fixed, adaptive)
}

func (s status) Waiting() int {
	return s.Stats.Waiting + s.Stats.AdaptiveLimit.Waiting + s.Stats.Bulkhead.Waiting
}

func (r recent) SuccessRate() string { return percent(r.share(r.Succeeded)) }

// A chart is the timeline as stacked bars: an SVG path for each outcome.
type chart struct{ Failed, Refused, Succeeded string }

func (r recent) Chart() (c chart) {
	const barWidth, height = 4, 24 // page.html has the view box for these.
	most := 1
	for _, calls := range r.Timeline {
		most = max(most, calls.Total())
	}
	for i, calls := range r.Timeline {
		top := height
		stack := func(path *string, n int) {
			if n > 0 {
				tall := max(n*(height-2)/most, 1) // Even one failure shows.
				*path += fmt.Sprintf("M%d %dv-%d", i*barWidth+barWidth/2, top, tall)
				top -= tall
			}
		}
		stack(&c.Failed, calls.Failed+calls.Unanswered)
		stack(&c.Refused, calls.Refused)
		stack(&c.Succeeded, calls.Succeeded)
	}
	return c
}
