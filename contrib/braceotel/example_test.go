package braceotel_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

func Example() {
	reader := metric.NewManualReader() // in a service, an exporter
	provider := metric.NewMeterProvider(metric.WithReader(reader))

	telemetry := braceotel.NewTelemetry(braceotel.Config{MeterProvider: provider})
	payments, err := telemetry.New(brace.Config{Name: "payments", Timeout: time.Second})
	if err != nil {
		log.Fatal(err)
	}

	ctx := context.Background()
	_ = payments.Do(ctx, func(context.Context) error { return errDown })

	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if m.Name == "brace.retries.made" {
			fmt.Println(m.Name, m.Data.(metricdata.Sum[int64]).DataPoints[0].Value)
		}
	}
	// Output: brace.retries.made 2
}

func ExampleTelemetry_Watch() {
	registry, err := brace.NewRegistry(brace.RegistryConfig{Dependencies: map[string]brace.Config{
		"payments":  {Timeout: 2 * time.Second},
		"inventory": {Timeout: 300 * time.Millisecond},
	}})
	if err != nil {
		log.Fatal(err)
	}
	telemetry := braceotel.NewTelemetry(braceotel.Config{})
	telemetry.Watch(registry)
}
