package ctl_test

import (
	"compress/gzip"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/klog/v2"
	"k8s.io/streaming/pkg/httpstream/wsstream"

	"github.com/sluice-cni/sluice/pkg/node"
)

// A fakeCluster plays an API server and its agents, at sizes and with faults that test/e2e cannot have.
type fakeCluster struct {
	nodes  []string
	pods   []corev1.Pod
	events []corev1.Event
	// records writes what a node's agent prints.
	records func(node string, w io.Writer)
}

// serve returns the flags that lead to it.
func (c *fakeCluster) serve(h *host) []string {
	var listener net.Listener
	h.must(h.Do(func() (err error) {
		listener, err = net.Listen("tcp", "127.0.0.1:0")
		return err
	}))
	mux := http.NewServeMux()
	mux.HandleFunc("/api/v1/pods", func(w http.ResponseWriter, r *http.Request) { list(w, r, "Pod", c.pods) })
	mux.HandleFunc("/api/v1/events", func(w http.ResponseWriter, r *http.Request) { list(w, r, "Event", c.events) })
	mux.HandleFunc("/api/v1/namespaces/kube-system/pods", func(w http.ResponseWriter, r *http.Request) {
		var agents []corev1.Pod
		for _, name := range c.nodes {
			agents = append(agents, corev1.Pod{ObjectMeta: metav1.ObjectMeta{Name: name}, Spec: corev1.PodSpec{NodeName: name}})
		}
		list(w, r, "Pod", agents)
	})
	mux.HandleFunc("/api/v1/namespaces/kube-system/pods/{agent}/exec", func(w http.ResponseWriter, r *http.Request) {
		const stdout, status = 1, 3
		conn := wsstream.NewConn(map[string]wsstream.ChannelProtocolConfig{"v5.channel.k8s.io": {
			Binary: true, Channels: []wsstream.ChannelType{wsstream.IgnoreChannel, wsstream.WriteChannel, wsstream.WriteChannel, wsstream.WriteChannel},
		}})
		if _, channels, err := conn.Open(w, r.WithContext(klog.NewContext(r.Context(), klog.Logger{}))); err == nil {
			c.records(r.PathValue("agent"), channels[stdout])
			_, _ = io.WriteString(channels[status], `{"status": "Success"}`)
			_ = conn.Close()
		}
	})
	server := &http.Server{Handler: mux}
	go func() { _ = server.Serve(listener) }()
	h.t.Cleanup(func() { _ = server.Close() })
	return []string{"report", "--cluster", "--kubeconfig", os.DevNull, "--server", "http://" + listener.Addr().String()}
}

func list[T any](w http.ResponseWriter, r *http.Request, kind string, all []T) {
	from, _ := strconv.Atoi(r.FormValue("continue"))
	to, next := len(all), ""
	if limit, _ := strconv.Atoi(r.FormValue("limit")); limit > 0 && from+limit < to {
		to, next = from+limit, strconv.Itoa(from+limit)
	}
	items, _ := json.Marshal(all[from:to])
	w.Header().Set("Content-Type", "application/json")
	_, _ = fmt.Fprintf(w, `{"apiVersion": "v1", "kind": "%sList", "metadata": {"continue": %q}, "items": %s}`, kind, next, items)
}

// add makes a pod that was created at a time, by its node's clock too, and was Ready a while later.
func (c *fakeCluster) add(name, onNode string, created, onNodeCreated time.Time, took time.Duration) {
	ready := metav1.NewTime(onNodeCreated.Add(took))
	c.pods = append(c.pods, corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: "shop", Name: name, UID: types.UID(name), CreationTimestamp: metav1.NewTime(created)},
		Spec:       corev1.PodSpec{NodeName: onNode},
		Status: corev1.PodStatus{
			StartTime:         &metav1.Time{Time: onNodeCreated},
			Conditions:        []corev1.PodCondition{{Type: corev1.PodReady, Status: corev1.ConditionTrue, LastTransitionTime: ready}},
			ContainerStatuses: []corev1.ContainerStatus{{State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: ready}}}},
		},
	})
	c.events = append(c.events, corev1.Event{
		InvolvedObject: corev1.ObjectReference{Namespace: "shop", Name: name, UID: types.UID(name)}, Reason: "Pulled", FirstTimestamp: ready,
	})
}

// answer begins an agent's, which ends once it is closed.
func answer(w io.Writer, now time.Time) *gzip.Writer {
	zipped, _ := gzip.NewWriterLevel(w, gzip.BestSpeed)
	_, _ = fmt.Fprintf(zipped, "{\"now\": %q}\n", now.Format(time.RFC3339Nano))
	_ = zipped.Flush()
	return zipped
}

func writeADD(w io.Writer, pod, delegate string, at time.Time, ms int) {
	quote := func(text string) []byte {
		quoted, _ := json.Marshal(text)
		return quoted
	}
	_, _ = fmt.Fprintf(w, `{"v":1,"time":%q,"command":"ADD","network":"pods","containerID":"%x","podNamespace":"shop","podName":%s,"podUID":%[3]s,`+
		`"lockMs":0.1,"queueMs":0.5,"delegates":[{"type":%s,"ms":%d}],"steps":[{"name":"prepare","ms":1},{"name":"address","ms":1},{"name":"switch","ms":5},`+
		`{"name":"veth","ms":1}],"totalMs":%[5]d.9,"load":0.5,"outcome":"ok"}`+"\n", at.Format(time.RFC3339Nano), sha256.Sum256([]byte(pod)), quote(pod), quote(delegate), ms)
}

type clusterReport struct {
	Answer   string
	Warnings []string
	Pods     []struct{ TotalMs float64 }
	Nodes    []struct {
		Name    string
		SkewMs  float64
		Network struct{ Adds int }
	}
}

func TestReportOfAHundredNodes(t *testing.T) {
	const nodes, records, podsEach, limitKB = 100, 10_000, 110, 300_000_000 / 1024
	h, created := newHost(t, node.Options{}), time.Now().Add(-10*time.Minute).Truncate(time.Second)
	name := func(node string, i int) string { return fmt.Sprintf("checkout-frontend-7d9f8b6c54-%s-%d", node, i) }
	slowness := func(node string) int { return map[bool]int{true: 7000, false: 20}[node == "node-42"] }
	c := fakeCluster{records: func(node string, w io.Writer) {
		zipped := answer(w, time.Now())
		for i := range records { // most are of pods that are gone
			writeADD(zipped, name(node, i), "sluice-ovs", created.Add(time.Second), slowness(node))
		}
		_ = zipped.Close()
	}}
	for n := range nodes {
		node := fmt.Sprint("node-", n)
		c.nodes = append(c.nodes, node)
		for i := range podsEach {
			c.add(name(node, i), node, created, created, 2*time.Second+time.Duration(slowness(node))*time.Millisecond)
		}
	}
	cmd := h.command(append(c.serve(h), "--json", "--request-timeout", "5m", "--html", filepath.Join(t.TempDir(), "report.html"))...)
	h.forgetPeakMemory()
	r := decode[clusterReport](t, h.run(0, cmd).stdout)
	contains(t, r.Answer, "110 of 11,000 pods", "on the node node-42", "in the delegate sluice-ovs")
	adds := 0
	for _, n := range r.Nodes {
		adds += n.Network.Adds
	}
	equal(t, "ADDs, pods and warnings", []int{nodes * records, nodes * podsEach, 0}, []int{adds, len(r.Pods), len(r.Warnings)})
	usage := cmd.ProcessState.SysUsage().(*syscall.Rusage)
	if t.Logf("%d MiB, %v of CPU", usage.Maxrss>>10, cmd.ProcessState.UserTime()+cmd.ProcessState.SystemTime()); usage.Maxrss > limitKB {
		t.Errorf("it took %d KiB, want at most %d", usage.Maxrss, limitKB)
	}
}

func TestReportOfNodesThatMisbehave(t *testing.T) {
	const odd, skew = "<script>\x1b[2J", time.Hour
	h, created := newHost(t, node.Options{}), time.Now().Add(-time.Minute).Truncate(time.Second)
	c := fakeCluster{nodes: []string{"ahead", "cut", "garbled", "silent"}, records: func(node string, w io.Writer) {
		switch node {
		case "ahead":
			zipped := answer(w, time.Now().Add(skew))
			writeADD(zipped, odd, odd, created.Add(skew+time.Second), 7000)
			_ = zipped.Close()
		case "cut":
			answer(w, time.Now())
		case "garbled":
			_, _ = io.WriteString(w, "Welcome!\n")
		case "silent":
			<-t.Context().Done()
		}
	}}
	c.add(odd, "ahead", created, created.Add(skew), 9*time.Second)
	c.add("web", odd, created, created, time.Second)
	args := append(c.serve(h), "--request-timeout", "5s")

	page := filepath.Join(t.TempDir(), "report.html")
	text := h.ctl(0, append(args, "--html", page)...).stdout
	contains(t, text, `The pod shop/<script>\x1b[2J on the node ahead spent 7.00 s in the network, in the delegate <script>\x1b[2J`, "clocks differ from the API server's: ahead (",
		"No log from cut", "cut short",
		"No log from silent", "silent for 5s", "No log from garbled", `No log from <script>\x1b[2J`)
	html, err := os.ReadFile(page)
	h.must(err)
	contains(t, string(html), "shop/&lt;script&gt;")
	if strings.Contains(text+string(html), "\x1b") || strings.Contains(string(html), "<script") {
		t.Errorf("a name is more than text in:\n%s\n%s", text, html)
	}
}

func TestRecordsAreWhatTheClusterReportReads(t *testing.T) {
	h := fixtureHost(t, "flannel")
	h.ctl(0, "install")
	empty := h.ctl(0, "records").stdout
	h.network().MustAdd("shop", "web")
	h.network().MustAdd("blog", "other")
	output := h.ctl(0, "records", "--since=1h", "--namespace=shop").stdout

	c := fakeCluster{nodes: []string{"a", "b"}, records: func(node string, w io.Writer) {
		_, _ = io.WriteString(w, map[string]string{"a": output, "b": empty}[node])
	}}
	r := decode[clusterReport](t, h.ctl(0, append(c.serve(h), "--json")...).stdout)
	equal(t, "the nodes' ADDs, and warnings", []int{1, 0, 0}, []int{r.Nodes[0].Network.Adds, r.Nodes[1].Network.Adds, len(r.Warnings)})
}
