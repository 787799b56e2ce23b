// Package braceotel reports what brace does as OpenTelemetry metrics and span
// events.
//
// Make one [Telemetry], and call its constructors in place of brace's:
//
//	telemetry := braceotel.NewTelemetry(braceotel.Config{})
//	payments, err := telemetry.New(brace.Config{Name: "payments"})
//
// Metric attributes hold the names that you choose and words from small fixed
// sets, never a group's key or an error's text. The names, units and attributes
// of the metrics are as stable as the API; docs/observability.md in the
// repository lists them. The directory monitoring has Prometheus alert rules and
// a Grafana dashboard.
package braceotel
