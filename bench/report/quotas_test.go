package report

import (
	"testing"

	"github.com/brace-go/brace/bench/scenario"
)

func TestQuotas(t *testing.T) {
	onlyOnUpdate(t)
	clients, header := []scenario.HTTPClient{scenario.BraceHTTP, scenario.FailsafeHTTP, scenario.AWSAdaptive}, []string{"Scenario", "Measure"}
	for _, c := range clients {
		header = append(header, c.Name)
	}
	type measure struct {
		name  string
		value func(scenario.QuotaResult) string
	}
	succeed := measure{"succeed", func(r scenario.QuotaResult) string { return percent(r.Succeeded.Share()) }}
	throttled := measure{"429s", func(r scenario.QuotaResult) string { return percent(r.Throttled.Share()) }}
	used := measure{"used", func(r scenario.QuotaResult) string { return percent(r.Used) }}
	load := measure{"load", func(r scenario.QuotaResult) string { return ratio(r.Load) }}
	noHint := scenario.OverQuota
	noHint.Name, noHint.RetryAfter = "no Retry-After", ""

	tb := newTable(header...)
	for _, row := range []struct {
		scenario.QuotaScenario
		first, second measure
	}{
		{scenario.OverQuota, throttled, used},
		{noHint, throttled, used},
		{scenario.SharedQuota, throttled, used},
		{scenario.OneAccount, succeed, load},
		{scenario.QuotaBatch, succeed, throttled},
		{scenario.PatientBatch, succeed, used},
		{scenario.Restart, succeed, load},
	} {
		cells := []string{row.Name, row.first.name + ", " + row.second.name}
		for _, c := range clients {
			r := scenario.RunQuota(t, row.QuotaScenario, c)
			cells = append(cells, row.first.value(r)+", "+row.second.value(r))
		}
		tb.row(cells...)
	}
	tb.publish(t, "scenarios", "quotas")
}
