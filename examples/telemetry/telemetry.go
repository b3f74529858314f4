// Package telemetry turns pawl's events into OpenTelemetry spans and metrics. It
// is a module of its own, so that pawl does not depend on OpenTelemetry. Copy it
// into your program, and change what you like.
package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/pawlmigrate/pawl/engine"
)

const scope = "github.com/pawlmigrate/pawl/examples/telemetry"

// Option makes each migration a span, under the span in the context that Migrate
// was given. Waits, retries and commits become events of that outer span.
//
// The listener keeps no state, so one option can serve many runs at once.
func Option(traces trace.TracerProvider, metrics metric.MeterProvider) (engine.Option, error) {
	r, meter := recorder{tracer: traces.Tracer(scope)}, metrics.Meter(scope)
	var errs [6]error
	r.duration, errs[0] = meter.Float64Histogram("pawl.migration.duration", metric.WithUnit("s"),
		metric.WithExplicitBucketBoundaries(0.01, 0.1, 1, 10, 60, 600))
	r.committed, errs[1] = meter.Int64Counter("pawl.migrations.committed")
	r.failures, errs[2] = meter.Int64Counter("pawl.failures")
	r.retries, errs[3] = meter.Int64Counter("pawl.retries")
	r.version, errs[4] = meter.Int64Gauge("pawl.version")
	r.work, errs[5] = meter.Float64Gauge("pawl.background.done", metric.WithUnit("%"))
	return engine.WithListener(r.record), errors.Join(errs[:]...)
}

type recorder struct {
	tracer                       trace.Tracer
	duration                     metric.Float64Histogram
	committed, failures, retries metric.Int64Counter
	version                      metric.Int64Gauge
	work                         metric.Float64Gauge
}

func (r recorder) record(ctx context.Context, event engine.Event) {
	run, detail := trace.SpanFromContext(ctx), trace.WithAttributes(attribute.String("pawl.detail", event.String()))
	switch event := event.(type) {
	case engine.Finished:
		r.duration.Record(ctx, event.Duration.Seconds())
		r.span(ctx, event.Step, event.Duration).End()
	case engine.Committed:
		r.committed.Add(ctx, int64(len(event.Steps)))
		r.version.Record(ctx, event.Version)
		run.AddEvent("pawl.committed", detail)
	case engine.Failed:
		r.failures.Add(ctx, 1)
		span := r.span(ctx, event.Step, event.Duration)
		span.RecordError(event.Err)
		span.SetStatus(codes.Error, event.Err.Error())
		span.End()
	case engine.Retrying:
		r.retries.Add(ctx, 1, metric.WithAttributes(attribute.String("db.collection.name", event.Statement.Table)))
		run.AddEvent("pawl.retrying", detail)
	case engine.WorkProgress:
		r.work.Record(ctx, event.Percent, metric.WithAttributes(attribute.String("pawl.statement", event.Location())))
	case engine.Waiting:
		run.AddEvent("pawl.waiting", detail)
	case engine.Notice, engine.Message:
		run.AddEvent("pawl.notice", detail)
	}
}

// span returns a span that starts in the past, since the event arrives when the migration ends.
func (r recorder) span(ctx context.Context, step engine.Step, took time.Duration) trace.Span {
	_, span := r.tracer.Start(ctx, "pawl.migration", trace.WithTimestamp(time.Now().Add(-took)),
		trace.WithAttributes(attribute.String("pawl.file", step.Name), attribute.Int64("pawl.version", step.Version)))
	return span
}
