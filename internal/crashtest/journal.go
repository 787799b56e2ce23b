package crashtest

import (
	"fmt"
	"log"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

const (
	eventMade     = "made"
	eventReturned = "returned"
)

// journal is a file that every server appends to, a line in one write.
type journal struct{ file *os.File }

func openJournal(path string) (journal, error) {
	file, err := os.OpenFile(path, os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	return journal{file}, err
}

// A kill can cut a write at the end of a page, so lines have a size that divides one.
const lineBytes = 64

func (j journal) note(event, key, receipt string) {
	line := fmt.Sprint(os.Getpid(), " ", event, " ", key, " ", receipt)
	if _, err := fmt.Fprintf(j.file, "%-*s\n", lineBytes-1, line); err != nil {
		log.Fatal("crashtest: ", err)
	}
}

func (r *Report) readJournal(t *testing.T, path string) {
	t.Helper()
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	type run struct{ process, key, receipt string }
	unfinished := map[run]bool{}
	for line := range strings.Lines(string(text)) {
		var event string
		var e run
		_, err := fmt.Sscan(line, &e.process, &event, &e.key, &e.receipt)
		require.NoError(t, err, "the journal's line %q", line)
		if event == eventReturned {
			delete(unfinished, e)
			continue
		}
		unfinished[e] = true
		r.Charges[e.key].Made = append(r.Charges[e.key].Made, e.receipt)
	}
	killed := map[string]bool{}
	for e := range unfinished {
		r.Charges[e.key].Interrupted, killed[e.process] = true, true
	}
	r.KillsMidCharge = len(killed)
}
