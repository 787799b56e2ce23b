package integration_test

import (
	"net/http/httptest"
	"testing"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/brace-go/brace/contrib/braceotel"
)

// metrics is a Telemetry and its Prometheus endpoint.
type metrics struct {
	telemetry *braceotel.Telemetry
	endpoint  *httptest.Server
}

func newMetrics(t *testing.T) *metrics {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	require.NoError(t, err)
	endpoint := httptest.NewServer(promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))
	t.Cleanup(endpoint.Close)
	provider := metric.NewMeterProvider(metric.WithReader(exporter))
	return &metrics{braceotel.NewTelemetry(braceotel.Config{MeterProvider: provider}), endpoint}
}

type (
	scrape model.Vector
	counts map[string]float64
)

func (m *metrics) scrape(t *testing.T) (all scrape) {
	resp, err := m.endpoint.Client().Get(m.endpoint.URL)
	require.NoError(t, err)
	defer resp.Body.Close()
	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	require.NoError(t, err)
	for _, family := range families {
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		require.NoError(t, err)
		all = append(all, samples...)
	}
	return all
}

// sum adds up a metric by dependency and the given labels, whose values it joins with spaces.
func (s scrape) sum(name model.LabelValue, by ...model.LabelName) counts {
	sums := counts{}
	for _, sample := range s {
		if sample.Metric[model.MetricNameLabel] != name {
			continue
		}
		key := sample.Metric["brace_dependency"]
		for _, label := range by {
			key += " " + sample.Metric[label]
		}
		sums[string(key)] += float64(sample.Value)
	}
	return sums
}
