package agent

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"log/slog"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/sys/logfile"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A fixture is a running agent whose every folder is the test's own.
type fixture struct {
	t        *testing.T
	dir, url string
}

func start(t *testing.T) *fixture {
	f := &fixture{t: t, dir: t.TempDir()}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	f.must(err)
	f.url = "http://" + listener.Addr().String()
	ctx, cancel := context.WithCancel(t.Context())
	ended := make(chan error)
	o := options{confDir: filepath.Join(f.dir, "net.d"), binDir: f.dir}
	go func() { ended <- run(ctx, o, listener, slog.New(slog.NewTextHandler(t.Output(), nil))) }()
	t.Cleanup(func() {
		cancel()
		f.must(<-ended)
	})
	return f
}

func (f *fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f *fixture) write(name, text string) {
	f.must(os.MkdirAll(filepath.Join(f.dir, "net.d"), 0o755))
	f.must(os.WriteFile(filepath.Join(f.dir, "net.d", name), []byte(text), 0o644))
}

// configure writes a config with that many workers and that log, and waits until the agent has it.
func (f *fixture) configure(workers int, log string) timinglog.Log {
	f.t.Helper()
	path := filepath.Join(f.dir, "log", log)
	f.write("10-pods.conflist", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "sluice",
		"workers": %d, "runDir": %q, "logFile": %q, "logMaxFiles": 50, "delegates": [{"type": "bridge"}]}]}`, workers, f.dir, path))
	f.await("/metrics", fmt.Sprintf("sluice_workers %d\n", workers))
	return timinglog.Log{Path: path, MaxBytes: 4096, MaxFiles: 50}
}

func (f *fixture) get(path string) string {
	f.t.Helper()
	resp, err := http.Get(f.url + path)
	f.must(err)
	defer func() { _ = resp.Body.Close() }()
	body, err := io.ReadAll(resp.Body)
	f.must(err)
	return fmt.Sprintf("%d %s", resp.StatusCode, body)
}

func (f *fixture) await(path, want string) {
	f.t.Helper()
	for limit := time.Now().Add(time.Minute); !strings.Contains(f.get(path), want); time.Sleep(5 * time.Millisecond) {
		if time.Now().After(limit) {
			f.t.Fatalf("%s lacks %q:\n%s", path, want, f.get(path))
		}
	}
}

// expect checks the very next scrape.
func (f *fixture) expect(series ...string) {
	f.t.Helper()
	text := f.get("/metrics")
	for _, want := range series {
		if !strings.Contains(text, "\n"+want+"\n") {
			f.t.Errorf("no line %s", want)
		}
	}
}

func add(pod int) timing.Record {
	return timing.Record{
		V: timing.Version, Time: time.Now(), Command: "ADD", PodName: fmt.Sprint("pod-", pod), Class: "burstable", Outcome: timing.OK,
		LockMs: 125, QueueMs: 2000, Delegates: []timing.Delegate{{Type: "bridge", Ms: 250}}, TotalMs: 2500,
	}
}

func TestReadinessFollowsTheFolder(t *testing.T) {
	f := start(t)
	f.await("/readyz", "503 config: no config in")
	f.await("/healthz", "200 ok")
	f.configure(4, "a")
	f.await("/readyz", "200 ok")

	f.write("05-other.conf", `{"cniVersion": "1.0.0", "name": "other", "type": "ptp"}`)
	f.await("/readyz", "503 config: the runtime uses")
	f.expect("sluice_config_in_force 0", "sluice_workers 4")
	f.must(os.Remove(filepath.Join(f.dir, "net.d", "05-other.conf")))
	f.await("/metrics", "sluice_config_in_force 1")

	f.write("10-pods.conflist", `{"cniVersion": "1.0.0", "name": "po`)
	f.await("/readyz", "half-written")
	f.expect("sluice_workers 4")
}

func TestMetricsMissNothingAcrossRotations(t *testing.T) {
	f := start(t)
	log := f.configure(4, "a")
	f.must(log.Append(add(0)))
	lines := strings.Count(f.get("/metrics"), "\n")
	for pod := 1; pod < 200; pod++ {
		f.must(log.Append(add(pod)))
	}
	if files := len(logfile.Files(log.Path)); files < 5 {
		t.Fatalf("the log has only %d files", files)
	}
	f.expect(
		`sluice_calls_total{command="ADD",outcome="ok"} 200`,
		`sluice_calls_total{command="ADD",outcome="timeout"} 0`,
		`sluice_lock_wait_seconds_sum{command="ADD"} 25`,
		`sluice_queue_wait_seconds_sum{class="burstable",command="ADD"} 400`,
		`sluice_delegate_duration_seconds_sum{command="ADD",delegate="bridge"} 50`,
		`sluice_call_duration_seconds_bucket{command="ADD",le="1"} 0`,
		`sluice_call_duration_seconds_bucket{command="ADD",le="2.5"} 200`,
	)
	if now := strings.Count(f.get("/metrics"), "\n"); now != lines {
		t.Errorf("a scrape had %d lines with one pod and has %d with 200", lines, now)
	}

	f.must(log.Append(timing.Record{V: timing.Version, Command: "odd", Outcome: "odder"}))
	f.must(log.Append(timing.Record{}))
	f.expect(`sluice_calls_total{command="other",outcome="other"} 1`, "sluice_log_damaged_lines_total 1")
}

func TestAnotherLogAndBackCountsEachCallOnce(t *testing.T) {
	f := start(t)
	for i, name := range []string{"a", "b", "a"} {
		record := add(i)
		log := f.configure(i+1, name)
		record.Time, record.TotalMs = time.Now(), 0
		f.must(log.Append(record))
		f.expect(fmt.Sprintf(`sluice_calls_total{command="ADD",outcome="ok"} %d`, i+1))
	}
}

func TestQueueDepth(t *testing.T) {
	f := start(t)
	f.configure(1, "a")
	passes := make(chan *admission.Pass)
	for i := range 3 {
		go func() {
			pass, _ := admission.Enter(t.Context(), admission.Request{
				Call:  &cni.Request{Command: cni.Add, ContainerID: fmt.Sprint("c", i)},
				Class: qos.Guaranteed, RunDir: f.dir, Workers: 1, Limit: time.Minute,
			})
			passes <- pass
		}()
	}
	for waiting := 2; waiting >= 0; waiting-- {
		pass := <-passes
		f.await("/metrics", fmt.Sprintf("sluice_queue_depth{class=\"guaranteed\"} %d\n", waiting))
		f.expect(`sluice_calls_in_flight{command="ADD",state="running"} 1`)
		pass.Leave()
	}
}

func TestUnwrappedOVSWithNoSwitch(t *testing.T) {
	f := start(t)
	f.write("10-pods.conf", fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "type": "sluice-ovs", "datapath": "netdev",
		"subnets": ["10.128.0.0/28"], "ovsRunDir": %q, "stateDir": %[1]q}`, f.dir))
	f.await("/readyz", "ovsdb-server is not running")
	f.expect("sluice_ovs_healthy 0", `sluice_repairs_total{outcome="error"} 1`, `sluice_subnet_free_addresses{subnet="10.128.0.0/28"} 13`)
	f.must(os.Remove(filepath.Join(f.dir, "net.d", "10-pods.conf")))
	f.configure(4, "a")
	f.await("/readyz", "200 ok")
	if strings.Contains(f.get("/metrics"), "sluice_ovs_healthy") {
		t.Error("the network's series outlive its config")
	}
}

func TestUsage(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = taken.Close() }()
	for _, c := range []struct {
		args   string
		status int
		says   string
	}{
		{"--help", 0, "--metrics-addr"},
		{"--version", 0, "sluice-agent "},
		{"--nope", 2, "--nope"},
		{"extra", 2, `"extra"`},
		{"--metrics-addr 9650", 2, "HOST:PORT"},
		{"--slow-threshold 0", 2, "positive"},
		{"--install yes", 2, "wrap or ovs"},
		{"--install ovs", 2, "--node-name"},
		{"--kubeconfig k", 2, "--node-name"},
		{"--settings s", 2, "--install"},
		{"--install wrap --ovs-settings s", 2, "--install ovs"},
		{"--install wrap --node-name n --daemonset d", 2, "NAMESPACE/NAME"},
		{"--repair-only --install wrap", 2, "--repair-only"},
		{"--metrics-addr " + taken.Addr().String(), 1, "another agent"},
		{"--metrics-addr 127.0.0.1:0 --node-name n --kubeconfig /dev/null/none", 1, "--kubeconfig"},
	} {
		var out bytes.Buffer
		if status := Main(strings.Fields(c.args), &out, &out); status != c.status || !strings.Contains(out.String(), c.says) {
			t.Errorf("%s: status %d and %q, want %d and %q", c.args, status, &out, c.status, c.says)
		}
	}
}
