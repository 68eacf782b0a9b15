package agent

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	collector "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracev1 "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"github.com/sluice-cni/sluice/pkg/timing"
)

// A receiver takes OTLP by gRPC and by HTTP.
type receiver struct {
	collector.UnimplementedTraceServiceServer
	spans chan *tracev1.Span
}

func (r *receiver) Export(_ context.Context, request *collector.ExportTraceServiceRequest) (*collector.ExportTraceServiceResponse, error) {
	for _, resource := range request.ResourceSpans {
		for _, scope := range resource.ScopeSpans {
			for _, span := range scope.Spans {
				span.Attributes = append(span.Attributes, resource.Resource.Attributes...)
				r.spans <- span
			}
		}
	}
	return &collector.ExportTraceServiceResponse{}, nil
}

func (r *receiver) ServeHTTP(w http.ResponseWriter, req *http.Request) {
	var request collector.ExportTraceServiceRequest
	if body, err := io.ReadAll(req.Body); err != nil || req.URL.Path != "/v1/traces" || proto.Unmarshal(body, &request) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = r.Export(req.Context(), &request)
}

func (r *receiver) listen(t *testing.T, protocol string) (url string) {
	if protocol != "grpc" {
		server := httptest.NewServer(r)
		t.Cleanup(server.Close)
		return server.URL
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer()
	collector.RegisterTraceServiceServer(server, r)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return "http://" + listener.Addr().String()
}

func TestEachADDIsATrace(t *testing.T) {
	for _, protocol := range []string{"", "grpc"} {
		t.Run(protocol, func(t *testing.T) {
			r := &receiver{spans: make(chan *tracev1.Span, 100)}
			t.Setenv("OTEL_EXPORTER_OTLP_ENDPOINT", r.listen(t, protocol))
			t.Setenv("OTEL_EXPORTER_OTLP_PROTOCOL", protocol)
			t.Setenv("OTEL_RESOURCE_ATTRIBUTES", "k8s.cluster.name=staging")
			t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
			f := start(t)
			log, record, del := f.configure(4, "a"), add(1), add(2)
			record.PaceMs, record.Outcome, record.Error, del.Command = 1500, timing.Error, "no luck", "DEL"
			record.Delegates[0].Type, record.Steps = "sluice-ovs", []timing.Step{{Name: "veth", Ms: 50}, {Name: "switch", Ms: 200}}
			f.must(log.Append(del))
			f.must(log.Append(record))

			var spans []*tracev1.Span
			for len(spans) == 0 || len(spans[len(spans)-1].ParentSpanId) > 0 {
				select {
				case span := <-r.spans:
					spans = append(spans, span)
				case <-time.After(time.Minute):
					t.Fatalf("the collector has only %v", spans)
				}
			}
			root := spans[len(spans)-1]
			var got []string
			for _, s := range spans[:len(spans)-1] {
				parent := spans[slices.IndexFunc(spans, func(p *tracev1.Span) bool { return slices.Equal(p.SpanId, s.ParentSpanId) })]
				got = append(got, fmt.Sprintf("%s/%s %d-%d", parent.Name, s.Name, (s.StartTimeUnixNano-root.StartTimeUnixNano)/1e6, (s.EndTimeUnixNano-root.StartTimeUnixNano)/1e6))
			}
			if diff := cmp.Diff([]string{
				"CNI ADD/lock 0-125", "CNI ADD/pace 125-1625", "CNI ADD/queue 1625-2125", "CNI ADD/sluice-ovs 2125-2375",
				"sluice-ovs/veth 2125-2175", "sluice-ovs/switch 2175-2375", "CNI ADD/other 2375-2500",
			}, got); diff != "" {
				t.Errorf("(-want +got):\n%s", diff)
			}
			for _, want := range []string{"pod-1", "no luck", "STATUS_CODE_ERROR", "staging", fmt.Sprint(record.Time.UnixNano())} {
				if !strings.Contains(root.String(), want) {
					t.Errorf("the trace lacks %s: %v", want, root)
				}
			}
		})
	}
}

func TestTheAgentWorksWithoutItsCollector(t *testing.T) {
	gone := httptest.NewServer(nil)
	gone.Close()
	for _, endpoint := range []string{gone.URL, "no URL"} {
		t.Setenv("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", endpoint)
		f := start(t)
		f.must(f.configure(4, "a").Append(add(1)))
		f.expect(`sluice_calls_total{command="ADD",outcome="ok"} 1`)
		f.await("/readyz", "200 ok")
	}
}
