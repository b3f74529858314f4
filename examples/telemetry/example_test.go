package telemetry_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"testing/fstest"

	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	"go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	_ "modernc.org/sqlite"

	"github.com/pawlmigrate/pawl/examples/telemetry"
	"github.com/pawlmigrate/pawl/source"
	"github.com/pawlmigrate/pawl/sqlite"
	"github.com/pawlmigrate/pawl/stepwise"
)

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

func ExampleOption() {
	// A real program would give these an exporter.
	spans, reader := tracetest.NewSpanRecorder(), metric.NewManualReader()
	traces := trace.NewTracerProvider(trace.WithSpanProcessor(spans))
	metrics := metric.NewMeterProvider(metric.WithReader(reader))

	db := must(sql.Open("sqlite", ":memory:"))
	db.SetMaxOpenConns(1)
	files := source.FS(fstest.MapFS{
		"1_users.sql": {Data: []byte("CREATE TABLE users (id INTEGER PRIMARY KEY);")},
		"2_typo.sql":  {Data: []byte("ALTER TABLE user ADD name TEXT;")},
	}, ".")
	migrator := must(stepwise.New(sqlite.New(db), files, must(telemetry.Option(traces, metrics))))

	ctx, startUp := traces.Tracer("shop").Start(context.Background(), "start-up")
	_, err := migrator.Migrate(ctx)
	fmt.Println("failed:", err != nil)

	for _, span := range spans.Ended() {
		fmt.Println(span.Attributes()[0].Value.AsString(), span.Status().Code, span.Parent().Equal(startUp.SpanContext()))
	}
	startUp.End()
	var collected metricdata.ResourceMetrics
	if err := reader.Collect(ctx, &collected); err != nil {
		log.Fatal(err)
	}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			fmt.Println(m.Name, sum.DataPoints[0].Value)
		}
	}
	// Output:
	// failed: true
	// 1_users.sql Unset true
	// 2_typo.sql Error true
	// pawl.migrations.committed 1
	// pawl.failures 1
}
