package wrapper_test

import (
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

var usualWorkers = max(16, 2*runtime.NumCPU())

func (n *testNode) setMemory(megabytes int) {
	n.replace("/proc/meminfo", fmt.Sprintf("MemTotal:       99999999 kB\nMemAvailable:   %08d kB\n", megabytes<<10))
}

func (n *testNode) wantWorkers(want int) {
	n.t.Helper()
	if s, text := n.status(nil); s.Workers != want || !strings.Contains(text, fmt.Sprintf("workers: %d now", want)) {
		n.t.Errorf("want %d workers, and the status is %+v:\n%s", want, s, text)
	}
}

func TestThePoolGrowsWhileDelegatesWaitAndTheCPUIsIdle(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setMemory(90_000)
	n.setRunnable(9999)
	calls := n.occupy("ADD", usualWorkers, nil)
	for i := range 20 {
		calls = append(calls, n.start("ADD", crowd("more", i), wrap(nil, puppet("a", acts{"ADD": hold}))).blocks(aWorker))
	}
	n.wantWorkers(usualWorkers)

	n.setRunnable(1)
	n.awaitRuns(len(calls))
	n.wantWorkers(len(calls))
	bounded := n.start("ADD", crowd("bounded", 0), wrap(object{"workers": 2}, puppet("a", nil))).blocks(aWorker)
	n.releaseAll()
	allSucceed(append(calls, bounded)...)
	n.wantWorkers(usualWorkers)
	if largest := slices.MaxFunc(n.Records(), func(a, b timing.Record) int { return a.Workers - b.Workers }); largest.Workers != len(calls) {
		t.Errorf("the records show at most %d workers, want %d", largest.Workers, len(calls))
	}
}

// These pods have no namespace, so an ADD that gets to run sluice-ovs says that.
func TestThePoolGrowsOnABusyNodeForAnADDThatStartsNoProcess(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setMemory(90_000)
	n.setRunnable(9999)
	calls := n.occupy("ADD", usualWorkers, nil)
	ovs := object{"type": "sluice-ovs", "subnets": []string{"10.128.0.0/24"}}
	portmap := object{"type": "portmap"}
	n.start("ADD", crowd("built-in", 0), wrap(object{"skipIdle": true}, ovs, portmap)).failsWith(8, "is no network namespace")

	queued := []*call{
		n.start("ADD", crowd("chained", 0), wrap(nil, ovs, portmap)).blocks(aWorker),
		n.start("ADD", crowd("ipam", 0), wrap(nil, object{"type": "sluice-ovs", "ipam": object{"type": "host-local"}})).blocks(aWorker),
		n.start("ADD", crowd("bounded", 0), wrap(object{"workers": 2}, ovs)).blocks(aWorker),
	}
	n.releaseAll()
	allSucceed(calls...)
	for _, c := range queued {
		c.failsWith(8, "is no network namespace")
	}
}

func TestDelegatesThatWereSeenToWaitGetMoreWorkersOnABusyNode(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setMemory(90_000)
	config := wrap(nil, puppet("a", acts{"ADD": {Sleep: 2 * time.Second, Hold: true}}))
	for i, runnable := range []int{9999, 1, 9999} { // on a busy node a call's time proves nothing
		n.setRunnable(runnable)
		s := crowd("lone", i)
		n.release(s.id)
		n.start("ADD", s, config).succeeds()
		if got := n.record("ADD", s.id).Workers; (got > usualWorkers) != (i == 2) {
			t.Errorf("call %d found %d workers", i, got)
		}
	}
	var calls []*call
	for i := range usualWorkers + 4 {
		calls = append(calls, n.start("ADD", crowd("pod", i), config))
	}
	n.awaitRuns(3 + len(calls))
	other := n.start("ADD", crowd("other", 0), wrap(nil, puppet("b", nil))).blocks(aWorker)
	n.releaseAll()
	allSucceed(append(calls, other)...)
}

func TestThePoolShrinksToTheNodesMemory(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setRunnable(1)
	n.setMemory(800) // half of it is for three delegates that have never been measured
	calls := n.occupy("ADD", 3, nil)
	held := puppet("a", acts{"ADD": hold})
	n.start("ADD", crowd("late", 0), wrap(object{"queueTimeout": "2s"}, held)).failsWith(11, "memory for only 3")
	n.wantWorkers(3)

	// Once one has been seen to take little, there is room for more.
	for i := range 5 {
		calls = append(calls, n.start("ADD", crowd("more", i), wrap(nil, held)).blocks(aWorker))
	}
	n.release(crowd("busyADD", 0).id)
	n.awaitRuns(len(calls))
	n.releaseAll()
	allSucceed(calls...)

	n.setMemory(0)
	n.start("ADD", crowd("last", 0), wrap(nil, held)).succeeds() // one call may always run
}

func TestDelsOverflowWithinTheMemoryButRunInTheEnd(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setMemory(0)
	busy := n.occupy("DEL", 1, nil)
	var late []*call
	for i := range 3 {
		late = append(late, n.start("DEL", crowd("late", i), wrap(nil, puppet("a", nil))))
	}
	allSucceed(late...)
	var waits []float64
	for i := range late {
		r := n.record("DEL", crowd("late", i).id)
		waits = append(waits, r.LockMs+r.QueueMs)
	}
	// They are due after about 35, 40 and 45 s.
	if slices.Sort(waits); waits[0] < 30_000 || waits[0] > waits[2]-3000 {
		t.Errorf("with no memory for them, DELs ran after %v ms, want them spread between 30 and 45 s", waits)
	}
	n.releaseAll()
	allSucceed(busy...)
}

// The guest of make test-kernel runs this too, on cgroup v2.
func TestCgroupMemoryOfTheRuntimeIsNotExhausted(t *testing.T) {
	const pods, limit = 24, "268435456" // the usual 16 workers would need three times this
	h := hierarchies(t, "memory")[0]
	parent, limitFile, eventsFile := h.own, "memory.limit_in_bytes", "memory.oom_control"
	if h.version == 2 {
		limitFile, eventsFile = "memory.max", "memory.events"
		parent = passingDown(t, h, "memory")
	}
	dir := tempCgroup(t, parent)
	n := newNode(t, cgroupMount)
	// As under systemd, the limit is on a cgroup above the runtime's own.
	n.must(os.WriteFile(filepath.Join(dir, limitFile), []byte(limit), 0))
	n.must(os.Mkdir(dir+"/runtime", 0o755))

	config := wrap(nil, object{"type": "sluice-standin", "memoryMB": 50, "waitMs": 300})
	for _, command := range []string{"ADD", "DEL"} {
		var calls []*call
		for i := range pods {
			s := crowd("pod", i)
			s.program = append(inCgroup(dir+"/runtime"), wrapperPath())
			calls = append(calls, n.start(command, s, config))
		}
		allSucceed(calls...)
	}
	for _, cgroup := range []string{dir, dir + "/runtime"} {
		if events, _ := os.ReadFile(filepath.Join(cgroup, eventsFile)); !strings.Contains(string(events), "oom_kill 0\n") && (cgroup == dir || h.version == 1) {
			t.Errorf("the kernel killed something in %s:\n%s", cgroup, events)
		}
	}
	for _, r := range n.Records() {
		if (r.Workers < 1 && r.Command == "ADD") || r.Workers > 2 { // a DEL that overflows may never look at the pool
			t.Errorf("the %s of %s found %d workers; half of the memory is enough for 2", r.Command, r.ContainerID, r.Workers)
		}
	}
}
