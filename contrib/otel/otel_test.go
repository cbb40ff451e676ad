package redlockotel_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/redlock/redlock"
	redlockotel "github.com/redlock/redlock/contrib/otel"
	"github.com/redlock/redlock/redlocktest"
)

func TestGaugesAndSpans(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	reader, spans := sdkmetric.NewManualReader(), tracetest.NewSpanRecorder()
	meters, tracers := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)), sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
	onEvent, err := redlockotel.OnEvent(meters, tracers)
	must(err)
	nodes := redlocktest.Start(t, 3)
	nodes.Kill(2)
	locks := nodes.Client(func(cfg *redlock.Config) {
		cfg.OnEvent, cfg.MaxTTL, cfg.NodeTimeout = onEvent, time.Minute, time.Second
	})
	await := func(want string) {
		t.Helper()
		got := map[string]int64{}
		for end := time.Now().Add(10 * time.Second); fmt.Sprint(got) != want; time.Sleep(time.Millisecond) {
			var collected metricdata.ResourceMetrics
			if must(reader.Collect(t.Context(), &collected)); time.Now().After(end) {
				t.Fatalf("got %v, want %s", got, want)
			}
			clear(got)
			for _, scope := range collected.ScopeMetrics {
				for _, m := range scope.Metrics {
					sum, _ := m.Data.(metricdata.Sum[int64])
					gauge, _ := m.Data.(metricdata.Gauge[int64])
					for _, point := range append(sum.DataPoints, gauge.DataPoints...) {
						got[strings.TrimPrefix(m.Name, "redlock.")] += point.Value
					}
				}
			}
			delete(got, "events")
		}
	}

	ctx, parent := tracers.Tracer("test").Start(t.Context(), "request")
	lock, err := locks.Lock(ctx, "x")
	must(err)
	impatient, giveUp := context.WithCancel(ctx)
	go func() { _, _ = locks.Lock(impatient, "x") }()
	await("map[held:1 node.voting:2 waiting:1]")
	giveUp()
	await("map[held:1 node.voting:2 waiting:0]")
	must(errors.Join(lock.Unlock(), locks.Close()))
	await("map[held:0 node.voting:2 waiting:0]")
	var names []string
	for _, span := range spans.Ended() {
		if span.Parent().SpanID() == parent.SpanContext().SpanID() && span.EndTime().After(span.StartTime()) {
			names = append(names, span.Name())
		}
	}
	if fmt.Sprint(names) != "[redlock.wait redlock.wait redlock.hold]" {
		t.Fatal(names)
	}
}
