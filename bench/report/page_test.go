package report

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	docs   = "../../docs/"
	images = docs + "img/"
)

var update = flag.Bool("update", false, "run every scenario, and rewrite the docs' tables and plots")

func onlyOnUpdate(t *testing.T) {
	if !*update {
		t.Skip("takes minutes; run with -update")
	}
}

type table struct{ strings.Builder }

func newTable(header ...string) *table {
	t := &table{}
	t.row(header...)
	t.WriteString(strings.Repeat("|---", len(header)) + "|\n")
	return t
}

func (tb *table) row(cells ...string) { tb.WriteString("| " + strings.Join(cells, " | ") + " |\n") }

// publish replaces what stands between the page's two markers for name.
func (tb *table) publish(t *testing.T, page, name string) {
	t.Logf("%s\n%s", name, tb)
	page = docs + page + ".md"
	text, err := os.ReadFile(page)
	require.NoError(t, err)
	begin, end := "<!-- "+name+" -->\n", "<!-- /"+name+" -->"
	before, rest, _ := strings.Cut(string(text), begin)
	_, after, found := strings.Cut(rest, end)
	require.True(t, found, "%s has no markers for %s", page, name)
	require.NoError(t, os.WriteFile(page, []byte(before+begin+"\n"+tb.String()+"\n"+end+after), 0o644))
}

func percent(share float64) string { return fmt.Sprintf("%.1f%%", 100*share) }
func ratio(times float64) string   { return fmt.Sprintf("%.2f", times) }
func count(n float64) string       { return fmt.Sprintf("%.0f", n) }
