package events

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
	"testing/synctest"
	"time"
	"unicode/utf8"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/timing"
)

func add(pod string, ms float64, outcome timing.Outcome) timing.Record {
	return timing.Record{Command: "ADD", PodNamespace: "shop", PodName: pod, PodUID: "uid-" + pod, TotalMs: ms, Outcome: outcome}
}

// queued returns the reason and pod of each Event that waits to be sent.
func queued(r *Reporter) (got []string) {
	for len(r.queue) > 0 {
		e := <-r.queue
		got = append(got, e.Reason+" "+e.InvolvedObject.Name)
	}
	return got
}

func TestWhichCallsGetAnEvent(t *testing.T) {
	r := New(nil, Options{Slow: 5 * time.Second})
	del := add("deleted", 9000, timing.Error)
	del.Command = "DEL"
	paced, pacedAndSlow := add("paced", 34_999, timing.OK), add("paced-and-slow", 35_000, timing.OK)
	paced.QueueMs, paced.PaceMs, pacedAndSlow.QueueMs, pacedAndSlow.PaceMs = 30_000, 30_000, 30_000, 30_000
	for _, rec := range []timing.Record{
		add("quick", 4999, timing.OK), add("slow", 5000, timing.OK), add("broken", 1, timing.Error),
		add("hung", 9000, timing.Timeout), add("", 9000, timing.Error), del, paced, pacedAndSlow,
	} {
		r.Observe(rec)
	}
	want := []string{"SlowNetworkSetup slow", "FailedNetworkSetup broken", "FailedNetworkSetup hung", "SlowNetworkSetup paced-and-slow"}
	if diff := cmp.Diff(want, queued(r)); diff != "" {
		t.Errorf("Events (-want +got):\n%s", diff)
	}
}

func TestRateLimits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		results := map[string]int{}
		r := New(nil, Options{Slow: time.Second, Count: func(result string) { results[result]++ }})
		for i := range 1000 {
			r.Observe(add(fmt.Sprint(i), 2000, timing.OK))
		}
		if got := len(queued(r)); got != nodeBurst || results[Limited] != 1000-nodeBurst {
			t.Errorf("a burst gave %d Events and %v, want %d and the rest limited", got, results, nodeBurst)
		}
		for range 150 {
			r.Observe(add("retried", 1, timing.Error))
			time.Sleep(time.Second)
		}
		if got := queued(r); len(got) != 3 {
			t.Errorf("a pod that failed each second for 150 s got %q, want one Event a minute", got)
		}
		if len(r.recent) != 1 {
			t.Errorf("%d pods are remembered, want only the last", len(r.recent))
		}
	})
}

func TestMessage(t *testing.T) {
	r := timing.Record{
		LockMs: 0.1, QueueMs: 6120, Delegates: []timing.Delegate{{Type: "bridge", Ms: 88.6}, {Type: "portmap", Ms: 3}},
		TotalMs: 6230, Outcome: timing.OK,
	}
	if got, want := message(r), "Network set-up took 6.2s (sandbox lock 0ms, queue 6.1s, bridge 89ms, portmap 3ms)"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	paced := r
	paced.PaceMs, paced.QueueMs, paced.TotalMs = 20_000, 26_120, 26_230
	if got, want := message(paced), message(r)+", apart from 20s held while other pods started"; got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	r.Outcome, r.RollbackMs, r.Code, r.Error = timing.Error, 12, 999, "no\n\x1b[2Jluck"
	want := `Network set-up failed after 6.2s (sandbox lock 0ms, queue 6.1s, bridge 89ms, portmap 3ms, rollback 12ms): CNI error 999: "no\n\x1b[2Jluck"`
	if got := message(r); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
	for pad := range 3 {
		r.Error = strings.Repeat("x", pad) + strings.Repeat("語", 2000)
		if got := message(r); len(got) > maxMessage || !utf8.ValidString(got) {
			t.Errorf("a long error gave %d bytes, valid: %v", len(got), utf8.ValidString(got))
		}
	}
}

func TestSending(t *testing.T) {
	received := make(chan corev1.Event, 1)
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, req *http.Request) {
		var e corev1.Event
		if json.NewDecoder(req.Body).Decode(&e) != nil || req.URL.Path != "/api/v1/namespaces/shop/events" || e.InvolvedObject.Name != "web" {
			w.WriteHeader(http.StatusForbidden)
			return
		}
		received <- e
	}))
	defer server.Close()
	client, err := kube.New(&rest.Config{Host: server.URL})
	if err != nil {
		t.Fatal(err)
	}
	results := make(chan string, 2)
	r := New(client.Core, Options{Node: "n1", Log: slog.New(slog.DiscardHandler), Count: func(s string) { results <- s }})
	go r.Run(t.Context())

	r.Observe(add("refused", 1, timing.Error))
	r.Observe(add("web", 1, timing.Error))
	if first, second := <-results, <-results; first != Failed || second != Sent {
		t.Fatalf("the results are %s and %s, want %s and %s", first, second, Failed, Sent)
	}
	e := <-received
	if e.InvolvedObject.UID != "uid-web" || e.Source.Component != "sluice-agent" || e.ReportingInstance != "n1" || e.FirstTimestamp.IsZero() {
		t.Errorf("the Event lacks its pod, reporter or time: %+v", e)
	}
}
