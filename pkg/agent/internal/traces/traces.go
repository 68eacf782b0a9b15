// Package traces sends each ADD of the timing log as an OpenTelemetry trace.
package traces

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"time"

	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// flushLimit is how long a collector that is down can delay the agent's exit.
const flushLimit = 3 * time.Second

// A Sender is safe for concurrent use.
type Sender struct {
	provider *sdk.TracerProvider
	tracer   trace.Tracer
}

// New returns nil unless the standard OTEL_* variables name a collector. node may be "".
func New(ctx context.Context, node string, log *slog.Logger) (*Sender, error) {
	exporter, err := newExporter(ctx)
	if exporter == nil || err != nil {
		return nil, err
	}
	own := []attribute.KeyValue{attribute.String("service.name", "sluice"), attribute.String("service.version", version.String())}
	if node != "" {
		own = append(own, attribute.String("k8s.node.name", node))
	}
	source, err := resource.New(ctx, resource.WithAttributes(own...), resource.WithHost(), resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	otel.SetErrorHandler(otel.ErrorHandlerFunc(func(err error) { log.Warn("traces were lost", "err", err) }))
	provider := sdk.NewTracerProvider(sdk.WithBatcher(exporter, queueOptions()...), sdk.WithResource(source))
	return &Sender{provider, provider.Tracer("github.com/sluice-cni/sluice")}, nil
}

// queueOptions make room for the spans of a full node's burst, which the default 2,048 are too few for.
func queueOptions() []sdk.BatchSpanProcessorOption {
	if os.Getenv("OTEL_BSP_MAX_QUEUE_SIZE") != "" {
		return nil
	}
	return []sdk.BatchSpanProcessorOption{sdk.WithMaxQueueSize(8192)}
}

func newExporter(ctx context.Context) (sdk.SpanExporter, error) {
	setting := func(name string) string {
		return cmp.Or(os.Getenv("OTEL_EXPORTER_OTLP_TRACES_"+name), os.Getenv("OTEL_EXPORTER_OTLP_"+name))
	}
	kind := cmp.Or(os.Getenv("OTEL_TRACES_EXPORTER"), "otlp")
	switch protocol := cmp.Or(setting("PROTOCOL"), "http/protobuf"); {
	case setting("ENDPOINT") == "", kind == "none", strings.EqualFold(os.Getenv("OTEL_SDK_DISABLED"), "true"):
		return nil, nil
	case kind != "otlp":
		return nil, fmt.Errorf("OTEL_TRACES_EXPORTER is %q: use otlp or none", kind)
	case !strings.HasPrefix(setting("ENDPOINT"), "http://") && !strings.HasPrefix(setting("ENDPOINT"), "https://"):
		return nil, fmt.Errorf("the OTLP endpoint is %q: use a URL that starts with http:// or https://", setting("ENDPOINT"))
	case protocol == "http/protobuf":
		return otlptracehttp.New(ctx)
	case protocol == "grpc":
		return otlptracegrpc.New(ctx)
	default:
		return nil, fmt.Errorf("the OTLP protocol is %q: use http/protobuf or grpc", protocol)
	}
}

// Close sends what is left, even if ctx has ended.
func (s *Sender) Close(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), flushLimit)
	defer cancel()
	_ = s.provider.Shutdown(ctx) // the error handler has logged a collector that is down
}

// Observe queues a record's trace if it is of an ADD. It never waits for the collector.
func (s *Sender) Observe(r timing.Record) {
	if r.Command != cni.Add {
		return
	}
	ctx, add := s.tracer.Start(context.Background(), "CNI ADD", trace.WithTimestamp(r.Time), trace.WithAttributes(attributesOf(&r)...))
	if r.Outcome.Failed() {
		add.SetStatus(codes.Error, r.Error)
		add.SetAttributes(attribute.Int("cni.error.code", int(r.Code)))
	}
	// A record has lengths, and not instants. So the parts are laid end to end.
	at := r.Time
	for _, part := range report.AppendParts(nil, &r) {
		within, end := s.span(ctx, part.Name, at, part.Ms)
		if part.Kind == report.Delegate && part.Name == ovsconfig.Type {
			for _, step := range r.Steps {
				_, at = s.span(within, step.Name, at, step.Ms)
			}
		}
		at = end
	}
	add.End(trace.WithTimestamp(report.End(&r)))
}

func (s *Sender) span(parent context.Context, name string, start time.Time, ms float64) (context.Context, time.Time) {
	if ms <= 0 {
		return parent, start
	}
	ctx, span := s.tracer.Start(parent, name, trace.WithTimestamp(start))
	end := start.Add(time.Duration(ms*1000+0.5) * time.Microsecond)
	span.End(trace.WithTimestamp(end))
	return ctx, end
}

func attributesOf(r *timing.Record) []attribute.KeyValue {
	attributes := []attribute.KeyValue{attribute.Float64("sluice.load", r.Load), attribute.Int("sluice.workers", r.Workers)}
	for key, value := range map[string]string{
		"k8s.namespace.name": r.PodNamespace, "k8s.pod.name": r.PodName, "k8s.pod.uid": r.PodUID, "container.id": r.ContainerID,
		"cni.network": r.Network, "cni.interface": r.IfName, "sluice.class": r.Class, "sluice.outcome": string(r.Outcome),
	} {
		if value != "" {
			attributes = append(attributes, attribute.String(key, value))
		}
	}
	return attributes
}
