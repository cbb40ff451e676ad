// Package redlockotel turns a client's events into OpenTelemetry metrics and spans.
//
//	redlock.events         counter, by kind
//	redlock.waiting        calls that wait now
//	redlock.held           locks that are held now
//	redlock.wait.duration  seconds until acquired or gave_up, by kind
//	redlock.hold.duration  seconds until released or lost, by kind
//	redlock.node.voting    1 or 0, by node
//
// The spans redlock.wait and redlock.hold are children of the caller's. Only they have
// the names of locks, of which there may be too many for a metric.
package redlockotel

import (
	"cmp"
	"context"
	"errors"
	"strings"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/redlock/redlock"
)

const scope = "github.com/redlock/redlock/contrib/otel"

type recorder struct {
	tracer        trace.Tracer
	events        metric.Int64Counter
	waiting, held metric.Int64UpDownCounter
	waits, holds  metric.Float64Histogram
	voting        metric.Int64Gauge
}

// OnEvent returns a function for [redlock.Config.OnEvent]. A provider that is nil means the global one.
func OnEvent(meters metric.MeterProvider, tracers trace.TracerProvider) (func(redlock.Event), error) {
	meter := cmp.Or(meters, otel.GetMeterProvider()).Meter(scope)
	r := &recorder{tracer: cmp.Or(tracers, otel.GetTracerProvider()).Tracer(scope)}
	seconds := []metric.Float64HistogramOption{metric.WithUnit("s"), metric.WithExplicitBucketBoundaries(0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10, 60, 600)}
	var errs [6]error
	r.events, errs[0] = meter.Int64Counter("redlock.events")
	r.waiting, errs[1] = meter.Int64UpDownCounter("redlock.waiting")
	r.held, errs[2] = meter.Int64UpDownCounter("redlock.held")
	r.waits, errs[3] = meter.Float64Histogram("redlock.wait.duration", seconds...)
	r.holds, errs[4] = meter.Float64Histogram("redlock.hold.duration", seconds...)
	r.voting, errs[5] = meter.Int64Gauge("redlock.node.voting")
	return r.record, errors.Join(errs[:]...)
}

func (r *recorder) record(e redlock.Event) {
	ctx := context.WithoutCancel(e.Context) // a call may have given up because it ended
	kind, node := metric.WithAttributes(attribute.String("kind", string(e.Kind))), metric.WithAttributes(attribute.String("node", e.Node))
	r.events.Add(ctx, 1, kind)
	switch e.Kind {
	case redlock.EventWaiting:
		r.waiting.Add(ctx, 1)
	case redlock.EventAcquired, redlock.EventGaveUp:
		if e.Waited {
			r.waiting.Add(ctx, -1)
		}
		if e.Kind == redlock.EventAcquired {
			r.held.Add(ctx, 1)
		}
		r.waits.Record(ctx, e.Duration.Seconds(), kind)
		r.span(ctx, "redlock.wait", e)
	case redlock.EventReleased, redlock.EventLost:
		r.held.Add(ctx, -1)
		r.holds.Record(ctx, e.Duration.Seconds(), kind)
		r.span(ctx, "redlock.hold", e)
	case redlock.EventNodeUp, redlock.EventNodeBack:
		r.voting.Record(ctx, 1, node)
	case redlock.EventNodeOut:
		r.voting.Record(ctx, 0, node)
	}
}

// span records the time that an event has ended.
func (r *recorder) span(ctx context.Context, name string, e redlock.Event) {
	_, span := r.tracer.Start(ctx, name, trace.WithTimestamp(e.Time.Add(-e.Duration)), trace.WithAttributes(
		attribute.String("redlock.name", strings.ToValidUTF8(e.Name, "?")), attribute.Int64("redlock.token", e.Token), attribute.String("redlock.outcome", string(e.Kind))))
	if e.Err != nil && !errors.Is(e.Err, redlock.ErrTaken) {
		span.SetStatus(codes.Error, e.Err.Error())
	}
	span.End(trace.WithTimestamp(e.Time))
}
