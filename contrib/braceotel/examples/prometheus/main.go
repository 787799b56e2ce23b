// Prometheus serves brace's metrics at /metrics, while it calls a payments
// server of its own that is healthy, flaky, slow and down by turns.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"os"
	"os/signal"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promhttp"
	otelprometheus "go.opentelemetry.io/otel/exporters/prometheus"
	"go.opentelemetry.io/otel/sdk/metric"

	"github.com/brace-go/brace"
	"github.com/brace-go/brace/contrib/braceotel"
)

func main() {
	address := flag.String("listen", "127.0.0.1:9464", "where to serve the metrics")
	phase := flag.Duration("phase", 20*time.Second, "how long each phase of the payments server lasts")
	flag.Parse()
	if *phase <= 0 {
		log.Fatalf("-phase is %v; want more than 0", *phase)
	}

	listener, err := net.Listen("tcp", *address)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Printf("Serving http://%s/metrics until you press Ctrl-C.\n", listener.Addr())
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err = run(ctx, listener, *phase)
	stop()
	if err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, listener net.Listener, phase time.Duration) error {
	registry := prometheus.NewRegistry()
	exporter, err := otelprometheus.New(otelprometheus.WithRegisterer(registry))
	if err != nil {
		return err
	}
	provider := metric.NewMeterProvider(metric.WithReader(exporter))
	mux := http.NewServeMux()
	mux.Handle("GET /metrics", promhttp.HandlerFor(registry, promhttp.HandlerOpts{}))

	telemetry := braceotel.NewTelemetry(braceotel.Config{MeterProvider: provider})
	payments, err := telemetry.New(brace.Config{
		Name:      "payments",
		Timeout:   300 * time.Millisecond,
		SendKeys:  true,
		Bulkhead:  brace.BulkheadConfig{MaxConcurrent: 10, MaxQueue: 10},
		Observers: []brace.Observer{brace.LogObserver(slog.Default())},
	})
	if err != nil {
		return err
	}

	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	server := &http.Server{Handler: mux, ReadHeaderTimeout: 5 * time.Second}
	served := make(chan error)
	go func() {
		err := server.Serve(listener)
		cancel()
		served <- err
	}()
	sendTraffic(ctx, payments, newPaymentsServer(telemetry, phase))

	_ = server.Close()
	if err := <-served; !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
