package braceotel_test

import (
	"encoding/json"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/brace-go/brace"
)

const (
	rulesFile     = "monitoring/alerts.yml"
	rulesTestFile = "testdata/alerts_test.yml"
	dashboardFile = "monitoring/dashboard.json"
)

func read(t *testing.T, path string) string {
	text, err := os.ReadFile(path)
	require.NoError(t, err)
	return string(text)
}

var (
	ourName    = regexp.MustCompile(`brace_[a-z_]+`)
	ourMatcher = regexp.MustCompile(`(brace_[a-z]+)(?:=|!=|=~)\\?"([a-z|_-]+)\\?"`)
)

type noTurns struct{ brace.RateLimiter }

func (noTurns) Allow() bool { return false }

func TestRulesAndDashboardNameOnlyWhatIsExported(t *testing.T) {
	incident(t, func(t *testing.T, s service) {
		_ = s.Observe("limited", brace.NewRateLimit(brace.RateLimitConfig{Limiter: noTurns{}})).Do(t.Context(), succeed)
		scraped := strings.Join(slices.Collect(maps.Keys(s.scrape())), "\n")
		names := slices.Compact(slices.Sorted(slices.Values(ourName.FindAllString(scraped, -1))))

		for _, file := range []string{rulesFile, dashboardFile} {
			text := read(t, file)
			used, matchers := ourName.FindAllString(text, -1), ourMatcher.FindAllStringSubmatch(text, -1)
			require.NotEmpty(t, matchers, file)
			assert.Subset(t, names, used, file)
			for _, m := range matchers {
				for value := range strings.SplitSeq(m[2], "|") {
					assert.Contains(t, scraped, m[1]+`="`+value+`"`, file)
				}
			}
		}
	})
}

func promtool(t *testing.T, args ...string) {
	if _, err := exec.LookPath("promtool"); err != nil && os.Getenv("CI") != "true" {
		t.Skip("promtool is not on the PATH; it comes with Prometheus")
	}
	output, err := exec.CommandContext(t.Context(), "promtool", args...).CombinedOutput()
	assert.NoError(t, err, "%s", output)
}

func TestRulesAreValid(t *testing.T) { promtool(t, "check", "rules", "--lint-fatal", rulesFile) }

func TestEveryAlertFires(t *testing.T) {
	for _, alert := range regexp.MustCompile(`alert: (\w+)`).FindAllStringSubmatch(read(t, rulesFile), -1) {
		assert.Contains(t, read(t, rulesTestFile), "- alertname: "+alert[1]+"\n")
	}
	promtool(t, "test", "rules", rulesTestFile)
}

// promtool checks only rules, so this makes one of each query.
func TestDashboardQueriesAreValid(t *testing.T) {
	var dashboard struct {
		Panels []struct{ Targets []struct{ Expr string } }
	}
	require.NoError(t, json.Unmarshal([]byte(read(t, dashboardFile)), &dashboard))
	var rules []map[string]string
	for _, panel := range dashboard.Panels {
		for _, target := range panel.Targets {
			rules = append(rules, map[string]string{"record": "panel", "expr": strings.ReplaceAll(target.Expr, "$__rate_interval", "1m")})
		}
	}
	require.NotEmpty(t, rules)

	list, err := json.Marshal(rules)
	require.NoError(t, err)
	file := filepath.Join(t.TempDir(), "queries.yml")
	require.NoError(t, os.WriteFile(file, []byte(`groups: [{name: dashboard, rules: `+string(list)+`}]`), 0o600))
	promtool(t, "check", "rules", "--lint=none", file)
}
