package wrapper_test

import (
	"os"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/timing"
)

func TestWithEveryWorkerHungTheOtherVerbsAnswer(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 2}
	busy, config := n.occupy("ADD", 2, keys), wrap(keys, puppet("a", nil))
	queued := n.start("ADD", n.sandbox("queued"), config).blocks(aWorker)

	old := n.sandbox("old")
	n.start("CHECK", old, config).succeeds()
	n.start("DEL", old, config).succeeds()
	for _, command := range []string{"STATUS", "GC", "VERSION"} {
		n.start(command, crowd("busyADD", 0), config).succeeds() // whose lock is held
	}
	for _, r := range n.Records() {
		if r.QueueMs >= 15000 {
			t.Errorf("%s queued for %v ms", r.Command, r.QueueMs)
		}
	}

	hasty := with(config, object{"queueTimeout": "300ms"})
	n.start("ADD", n.sandbox("hasty"), hasty).failsWith(11, "queueTimeout", "workers")
	n.start("ADD", crowd("busyADD", 0), hasty).failsWith(11, "another call for this sandbox")
	records := n.Records()
	if queue, lock := records[len(records)-2], records[len(records)-1]; queue.Outcome != timing.Timeout || lock.Outcome != timing.Timeout ||
		queue.TotalMs < 300 || lock.TotalMs < 300 {
		t.Errorf("the two ADDs that gave up left %+v and %+v", queue, lock)
	}

	n.releaseAll()
	allSucceed(append(busy, queued)...)
	n.awaitProcesses("sluice", 0)
	n.wantRuns("ADD busyADD-0 a", "ADD busyADD-1 a", "CHECK old a", "DEL old a", "STATUS busyADD-0 a", "GC busyADD-0 a", "ADD queued a")
}

func TestHungDelegatesAreEndedWholeAtTheirLimit(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	// timeout(1) moves into a process group of its own.
	const hang = `trap "" TERM; sleep 1000 & timeout 1000 sleep 1000 & wait`
	limits := map[string]string{"ADD": "delegateTimeout", "CHECK": "delegateTimeout", "GC": "delegateTimeout", "DEL": "deleteTimeout"}
	calls := map[string]*call{}
	for command, key := range limits {
		calls[command] = n.start(command, n.sandbox(command), wrap(object{key: "3s"}, shell(command, hang)))
	}
	for command, c := range calls {
		if c.failsWith(11, `"puppet"`, limits[command]); c.took < 3*time.Second {
			t.Errorf("%s was ended after only %v", command, c.took)
		}
	}
	if left := n.processes("sleep"); left > 0 {
		t.Errorf("%d of the delegates' children are left", left)
	}
	for _, r := range n.Records() {
		if r.Outcome != timing.Timeout || r.Code != 11 {
			t.Errorf("the record of %s has %s and code %d", r.Command, r.Outcome, r.Code)
		}
	}
}

func TestAHungDelLeavesTimeForTheNext(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	config := wrap(object{"deleteTimeout": "3s"}, puppet("a", nil), puppet("b", acts{"DEL": hold}))
	n.start("DEL", n.sandbox("pod"), config).failsWith(11, "deleteTimeout")
	n.wantRuns("DEL pod b", "DEL pod a")
}

func TestADelegatesLimitStartsWhenItDoes(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	n.occupy("ADD", 1, keys)
	patient := n.start("ADD", n.sandbox("pod"), wrap(with(keys, object{"delegateTimeout": "3s"}), puppet("a", nil))).blocks(aWorker)
	n.start("ADD", n.sandbox("clock"), wrap(with(keys, object{"queueTimeout": "3s"}), puppet("a", nil))).failsWith(11)
	n.releaseAll()
	patient.succeeds()
}

func TestStatusEndsADelegateThatHangs(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start("STATUS", sandbox{}, wrap(nil, puppet("a", nil), puppet("b", acts{"STATUS": {Child: true, Hold: true}}))).failsWith(50, `"puppet"`)
	n.awaitProcesses("puppet", 0)
}

func TestASlowStatusLeavesTheNextDelegateItsTime(t *testing.T) {
	t.Parallel()
	slow := acts{"STATUS": {Sleep: 2500 * time.Millisecond}}
	newNode(t).start("STATUS", sandbox{}, wrap(nil, puppet("a", slow), puppet("b", slow))).succeeds()
}

func TestGCWithANullListReachesNoOtherPlugin(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.start("GC", sandbox{}, wrap(object{"cni.dev/valid-attachments": nil}, puppet("a", nil))).succeeds()
	n.start("GC", sandbox{}, wrap(object{"cni.dev/valid-attachments": []object{}}, puppet("b", nil))).succeeds()
	n.wantRuns("GC  b")
}

func TestDelWithdrawsItsOwnQueuedAdd(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	busy, config := n.occupy("ADD", 1, keys), wrap(keys, puppet("a", nil))
	head, middle := n.sandbox("head"), n.sandbox("middle")
	adds := []*call{n.start("ADD", head, config).blocks(aWorker), n.start("ADD", middle, config).blocks(aWorker)}
	last := n.start("ADD", n.sandbox("last"), config).blocks(aWorker)

	n.start("DEL", sandbox{id: middle.id}, config).succeeds()
	n.start("DEL", head, config).succeeds()
	for _, add := range adds {
		add.failsWith(11, "deleted")
	}
	n.releaseAll()
	allSucceed(busy[0], last)
	n.wantRuns("ADD busyADD-0 a", "DEL middle a", "DEL head a", "ADD last a")
}

func TestOtherQueuedAddsOfTheSandboxStepAside(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	busy, config, s := n.occupy("ADD", 1, keys), wrap(keys, puppet("a", nil)), n.sandbox("pod")
	add := n.start("ADD", s, config).blocks(aWorker)

	n.start("CHECK", s, config).succeeds()
	n.start("DEL", sandbox{id: s.id, ifName: "net1"}, config).succeeds()
	n.start("DEL", s, with(config, object{"name": "other"})).succeeds()
	n.start("DEL", sandbox{id: "twin", netns: s.netns}, config).succeeds()
	n.releaseAll()
	allSucceed(busy[0], add)
	n.wantRuns("ADD busyADD-0 a", "CHECK pod a", "DEL pod a", "DEL pod a", "DEL twin a", "ADD pod a")
}

// A runtime deletes a pod's networks one straight after the other.
func TestAnAddThatSteppedAsideCanStillBeWithdrawn(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	busy, config, s := n.occupy("ADD", 1, keys), wrap(keys, puppet("a", nil)), n.sandbox("pod")
	add := n.start("ADD", s, config).blocks(aWorker)
	other := n.running("DEL", s, wrap(with(keys, object{"name": "other"}), puppet("other", acts{"DEL": hold})))
	own := n.start("DEL", s, config).blocks(aLock)

	add.failsWith(11, "deleted")
	n.releaseAll()
	allSucceed(busy[0], other, own)
	n.wantRuns("ADD busyADD-0 a", "DEL pod other", "DEL pod a")
}

// The second ADD holds its container's lock while it waits for the namespace's.
func TestDelDoesNotWaitBehindAnAddThatWaitsBehindAQueuedOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	busy, config, s := n.occupy("ADD", 1, keys), wrap(keys, puppet("a", nil)), n.sandbox("pod")
	first := n.start("ADD", s, config).blocks(aWorker)
	second := n.start("ADD", sandbox{id: "twin", netns: s.netns}, config).blocks(aLock)

	n.start("DEL", sandbox{id: "twin"}, config).succeeds()
	second.failsWith(11, "deleted")
	n.releaseAll()
	allSucceed(busy[0], first)
}

func readsAsDone(text string) bool {
	return strings.Contains(text, "not found") || strings.Contains(text, "no such file or directory")
}

func TestADelThatMustBeRetriedNeverReadsAsDone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.write("/run/orphan", []byte("#!/no/such/interpreter\n"))
	s := n.sandbox("pod")
	s.env = []string{"CNI_PATH=/run:/not found:" + toolDir}
	says := func(code int, msg string) object { return puppet("a", acts{"DEL": fails(code, msg)}) }
	for name, tc := range map[string]struct {
		config object
		code   uint
	}{
		"not installed":       {wrap(nil, object{"type": "absent"}), 999},
		"no interpreter":      {wrap(nil, object{"type": "orphan"}), 999},
		"bad config":          {wrap(nil, object{"type": "not found/"}), 7},
		"killed":              {wrap(nil, shell("DEL", "echo not found >&2; kill -9 $$")), 999},
		"out of time":         {wrap(object{"deleteTimeout": "1s"}, shell("DEL", "echo not found; sleep 1000")), 11},
		"hides a failure":     {wrap(nil, says(5, "busy"), says(3, "link not found")), 3},
		"hides a missing one": {wrap(nil, object{"type": "absent"}, says(3, "no such file or directory")), 3},
		// With a namespace, containerd retries after the second phrase.
		"hides a lost file": {wrap(nil, says(5, "no such file or directory"), says(3, "link not found")), 3},
	} {
		if text := n.start("DEL", s, tc.config).failsWith(tc.code); readsAsDone(text) {
			t.Errorf("%s: containerd would not retry after %q", name, text)
		}
	}
	n.start("DEL", s, wrap(nil, puppet("a", nil), says(3, "link not found"))).failsWith(3, "link not found")
	n.start("DEL", sandbox{id: "pod"}, wrap(nil, says(5, "no such file or directory"))).failsWith(5, "no such file or directory")
}

// When it kills a plugin, libcni makes an error of what is on standard error.
func TestAKilledDelNeverReadsAsDone(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, chatty := n.sandbox("pod"), shell("DEL", "echo lease not found, so nothing to do >&2")
	del := n.start("DEL", s, wrap(nil, puppet("a", acts{"DEL": hold}), chatty))
	n.awaitRuns(2)
	if del.kill(); readsAsDone(del.stderr.String()) {
		t.Errorf("containerd would not retry after %q", &del.stderr)
	}

	del = n.start("DEL", s, wrap(nil, chatty))
	if del.succeeds(); !strings.Contains(del.stderr.String(), "lease not found") {
		t.Errorf("the delegate's log is missing from %q", &del.stderr)
	}
}

func TestASluiceInsideASluiceIsRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, inner := n.sandbox("pod"), wrap(object{"workers": 1}, puppet("a", nil))
	n.must(os.Symlink(wrapperPath(), n.Path("/run/renamed")))
	n.write("/run/inner.json", marshal(inner))
	s.env = []string{"CNI_PATH=/run:" + toolDir}
	for _, command := range []string{"ADD", "CHECK", "DEL"} {
		for _, delegate := range []object{inner, with(inner, object{"type": "renamed"}), shell(command, "/run/renamed </run/inner.json")} {
			n.start(command, s, wrap(object{"workers": 1}, delegate)).failsWith(7, "sluice", "delegates")
		}
	}
}
