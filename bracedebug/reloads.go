package bracedebug

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/brace-go/brace"
)

const (
	maxReloads  = 8
	maxProblems = 5 // of one reload
	maxNames    = 5 // likewise
	// A reload has an event for each dependency, and they come within this time.
	reloadTime = time.Second
)

// A reload is new settings, for one dependency or for many.
type reload struct {
	At       time.Time `json:"at"`
	Applied  bool      `json:"applied"`
	Of       []string  `json:"of"`
	Others   int       `json:"others,omitempty"` // that Of leaves out
	Problems []string  `json:"why,omitempty"`
}

// A reloadLog holds the latest reloads, newest first.
type reloadLog struct {
	mu       sync.Mutex
	reloads  []reload
	lastName string
}

func (l *reloadLog) add(e brace.Event) {
	r := reload{At: time.Now().UTC(), Applied: e.Err == nil, Problems: problemsOf(e)}
	l.mu.Lock()
	defer l.mu.Unlock()
	// A registry reports its names in order, so one that goes back begins another reload.
	if len(l.reloads) == 0 || e.Dependency <= l.lastName || !l.reloads[0].includes(r) {
		l.reloads = slices.Insert(l.reloads[:min(len(l.reloads), maxReloads-1)], 0, r)
	}
	l.lastName = e.Dependency
	if latest := &l.reloads[0]; len(latest.Of) < maxNames {
		latest.Of = append(latest.Of, plain(e.Dependency))
	} else {
		latest.Others++
	}
}

func (r *reload) includes(next reload) bool {
	return next.At.Sub(r.At) < reloadTime && slices.Equal(next.Problems, r.Problems)
}

func (l *reloadLog) all() []reload {
	l.mu.Lock()
	defer l.mu.Unlock()
	return slices.Clone(l.reloads)
}

// quotedValue is how a config's error shows a text, such as an address with a token in it.
var quotedValue = regexp.MustCompile(` is "(?:\\.|[^"\\])*"`)

// problemsOf says why settings were refused. It never quotes a file, which may hold secrets.
func problemsOf(e brace.Event) (problems []string) {
	if e.Err == nil {
		return nil
	}
	if e.Reason != "invalid" {
		return []string{"the settings could not be read; the service has the error"}
	}
	for line := range strings.SplitSeq(e.Err.Error(), "\n") {
		if len(problems) == maxProblems {
			return append(problems, "and more")
		}
		problems = append(problems, plain(quotedValue.ReplaceAllString(strings.TrimPrefix(line, "brace: "), " is wrong")))
	}
	return problems
}
