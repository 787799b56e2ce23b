//go:build unix

package main

import (
	"context"
	"encoding/json"
	"log"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

// logLines passes on each line that is logged.
type logLines chan string

func (l logLines) Write(line []byte) (int, error) {
	l <- string(line)
	return len(line), nil
}

func (l logLines) next(t *testing.T) string {
	select {
	case line := <-l:
		return line
	case <-time.After(30 * time.Second):
		require.FailNow(t, "nothing was logged")
		return ""
	}
}

type report struct {
	Dependencies []struct{ Stats brace.Stats }
	Reloads      []struct{ Applied bool }
}

func reportAt(t require.TestingT, page string) (r report) {
	resp, err := http.Get(page + "?format=json")
	require.NoError(t, err)
	defer resp.Body.Close()
	require.NoError(t, json.NewDecoder(resp.Body).Decode(&r))
	return r
}

func statsAt(t require.TestingT, page, name string) brace.Stats {
	for _, d := range reportAt(t, page).Dependencies {
		if d.Stats.Name == name {
			return d.Stats
		}
	}
	require.FailNow(t, "the page lacks "+name)
	return brace.Stats{}
}

func TestSIGHUPAppliesAGoodFileAndExplainsABadOne(t *testing.T) {
	original, err := os.ReadFile("brace.yaml")
	require.NoError(t, err)
	path := filepath.Join(t.TempDir(), "brace.yaml")
	require.NoError(t, os.WriteFile(path, original, 0o600))

	logged, done := make(logLines, 10), make(chan error, 1)
	ctx, stop := context.WithCancel(t.Context())
	go func() { done <- run(ctx, "127.0.0.1:0", path, log.New(logged, "", 0)) }()
	page := strings.Fields(logged.next(t))[1]
	assert.Contains(t, logged.next(t), "kill -HUP")
	assert.Regexp(t, `^http://[\d.:]+/$`, page)
	assert.NotEmpty(t, reportAt(t, page+"debug/brace").Dependencies)
	reloadWith := func(text string) string {
		require.NoError(t, os.WriteFile(path, []byte(text), 0o600))
		require.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGHUP))
		return logged.next(t)
	}
	require.EventuallyWithT(t, func(t *assert.CollectT) {
		assert.Positive(t, statsAt(t, page, "search").Timeouts)
	}, 30*time.Second, 20*time.Millisecond)

	better := strings.Replace(string(original), "timeout: 150ms", "timeout: 1s", 1)
	for text, why := range map[string]string{
		strings.Replace(better, "timeout: 2s", "timeout: -2s", 1): `dependency "payments": Config.Timeout is -2s`,
		strings.Replace(better, "send_keys", "send_key", 1):       "field send_key not found",
		strings.Replace(better, "payments:", "payment:", 1):       `dependency "payment": the registry has no such dependency`,
		better + "\t{": "brace.yaml: yaml: line",
		"":             "brace.yaml is empty",
	} {
		assert.Contains(t, reloadWith(text), why)
		assert.Equal(t, 150*time.Millisecond, statsAt(t, page, "search").Timeout)
	}

	assert.Contains(t, reloadWith(better), "Applied")
	search := statsAt(t, page, "search")
	assert.Equal(t, time.Second, search.Timeout)
	assert.Positive(t, search.Timeouts, "what was counted stays")
	assert.Equal(t, []struct{ Applied bool }{{true}, {false}, {false}, {false}, {false}, {false}}, reportAt(t, page).Reloads)

	stop()
	assert.NoError(t, <-done)
}
