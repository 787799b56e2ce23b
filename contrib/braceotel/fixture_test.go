package braceotel_test

import (
	"context"
	"errors"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	"github.com/prometheus/common/expfmt"
	"github.com/prometheus/common/model"
	"github.com/stretchr/testify/require"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.uber.org/goleak"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

var errDown = errors.New("down, with the secret card 4242")

func succeed(context.Context) error { return nil }
func fail(context.Context) error    { return errDown }

func hang(ctx context.Context) error {
	<-ctx.Done()
	return ctx.Err()
}

func take(d time.Duration) func(context.Context) error {
	return func(context.Context) error {
		time.Sleep(d)
		return nil
	}
}

// A service is a Telemetry behind the real Prometheus exporter.
type service struct {
	*braceotel.Telemetry
	t        testing.TB
	registry *prometheus.Registry
}

// newService lifts the SDK's own limit on series, which would hide a lack of ours.
func newService(t testing.TB, cfg braceotel.Config, opts ...metric.Option) service {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	require.NoError(t, err)
	cfg.MeterProvider = metric.NewMeterProvider(append(opts, metric.WithReader(exporter), metric.WithCardinalityLimit(0))...)
	return service{braceotel.NewTelemetry(cfg), t, registry}
}

func (s service) dependency(cfg brace.Config) *brace.Dependency {
	d, err := s.New(cfg)
	require.NoError(s.t, err)
	return d
}

// A page is what a scrape found: values by series, written as
// brace_name{brace_label="value", ...} with only our own labels, in order.
type page map[string]float64

// scrape fetches the metrics over a socket. In a bubble, that holds the clock still.
func (s service) scrape() page {
	server := httptest.NewServer(promhttp.HandlerFor(s.registry, promhttp.HandlerOpts{}))
	defer server.Close()
	resp, err := server.Client().Get(server.URL)
	require.NoError(s.t, err)
	defer resp.Body.Close()
	require.Equal(s.t, http.StatusOK, resp.StatusCode)

	parser := expfmt.NewTextParser(model.LegacyValidation)
	families, err := parser.TextToMetricFamilies(resp.Body)
	require.NoError(s.t, err)
	found := page{}
	for name, family := range families {
		if !strings.HasPrefix(name, "brace_") {
			continue
		}
		samples, err := expfmt.ExtractSamples(&expfmt.DecodeOptions{}, family)
		require.NoError(s.t, err)
		for _, sample := range samples {
			for label := range sample.Metric {
				if strings.HasPrefix(string(label), "otel_") {
					delete(sample.Metric, label)
				}
			}
			found[sample.Metric.String()] = float64(sample.Value)
		}
	}
	return found
}

// about returns the series of one dependency or handler, without buckets, as
// "name label=value ..." with the prefix brace_ left out.
func (p page) about(subject string) page {
	short := strings.NewReplacer(`brace_dependency="`+subject+`"`, "", `brace_handler="`+subject+`"`, "",
		"brace_", "", "{", " ", "}", "", ",", "", `"`, "")
	found := page{}
	for series, v := range p {
		if strings.Contains(series, `="`+subject+`"`) && !strings.Contains(series, "_bucket{") {
			found[strings.Join(strings.Fields(short.Replace(series)), " ")] = v
		}
	}
	return found
}
