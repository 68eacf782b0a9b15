package wrapper_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

const (
	bestEffort = "/kubepods/besteffort/pod1"
	burstable  = "/kubepods/burstable/pod1"
	guaranteed = "/kubepods/pod1"
)

// A line is ADDs that wait for held workers, and are let in one at a time.
type line struct {
	n     *testNode
	keys  object
	calls []*call
	busy  int
}

func newLine(t *testing.T, workers int, keys object) *line {
	l := &line{n: newNode(t), keys: with(object{"workers": workers}, keys), busy: workers}
	l.calls = l.n.occupy("ADD", workers, l.keys)
	return l
}

func (l *line) join(namespace, cgroup string, count int) {
	config := wrap(with(l.keys, object{"runtimeConfig": object{"cgroupPath": cgroup}}), puppet("a", acts{"ADD": hold}))
	for range count {
		l.calls = append(l.calls, l.n.start("ADD", crowd(namespace, len(l.calls)-l.busy), config).blocks(aWorker))
	}
}

// admit lets in that many, and returns their IDs in order. Each time it waits
// for the queue to close up, so that the order is not the scheduler's doing.
func (l *line) admit(count int) (ids []string) {
	for i := range count {
		l.settle()
		l.n.release(l.n.begun()[i].Container)
		ids = append(ids, l.n.awaitRuns(l.busy + i + 1)[l.busy+i].Container)
	}
	l.n.releaseAll()
	allSucceed(l.calls...)
	return ids
}

func (l *line) settle() {
	begun := map[string]bool{}
	for _, e := range l.n.begun() {
		begun[`ADD "`+e.Container+`"`] = true
	}
	for _, c := range l.calls {
		if !begun[c.name] && !strings.Contains(c.name, "flood") {
			c.blocks(aWorker)
		}
	}
}

func place(ids []string, namespace string) int {
	if i := slices.IndexFunc(ids, func(id string) bool { return strings.HasPrefix(id, namespace+"-") }); i >= 0 {
		return i + 1
	}
	return len(ids) + 1
}

func TestLatecomersPassAFloodWhichKeepsItsOrder(t *testing.T) {
	t.Parallel()
	l := newLine(t, 2, nil)
	l.join("flood", bestEffort, 80)
	l.join("other", bestEffort, 1)
	l.join("paid", "kubepods-pod1.slice", 1)
	l.join("kube-system", bestEffort, 1)
	ids := l.admit(83)

	for namespace, limit := range map[string]int{"kube-system": 4, "paid": 6, "other": 8} {
		got := place(ids, namespace)
		if t.Logf("the pod of %s was let in at place %d", namespace, got); got > limit {
			t.Errorf("want it among the first %d", limit)
		}
	}
	flood := slices.DeleteFunc(ids, func(id string) bool { return !strings.HasPrefix(id, "flood") })
	for i := range 80 {
		if got := slices.Index(flood, crowd("flood", i).id); got < i-3 || got > i+3 {
			t.Errorf("the flood's pod %d was let in at place %d", i, got)
		}
	}
}

func TestClassesAreFavouredInOrderAndEachKeepsAShare(t *testing.T) {
	t.Parallel()
	l := newLine(t, 1, nil)
	l.join("kube-system", burstable, 18)
	l.join("guaranteed", guaranteed, 10)
	l.join("burstable", burstable, 6)
	l.join("besteffort", bestEffort, 6)
	ids := l.admit(24)
	share := func(namespace string) int { return strings.Count(" "+strings.Join(ids, " "), " "+namespace+"-") }
	critical, high, middle, low := share("kube-system"), share("guaranteed"), share("burstable"), share("besteffort")
	if critical <= high || high <= middle || middle < low || low < 2 {
		t.Errorf("the classes got %d, %d, %d and %d of 24 turns: %v", critical, high, middle, low, ids)
	}
}

func TestNamespacesTakeTurns(t *testing.T) {
	t.Parallel()
	l := newLine(t, 1, nil)
	for _, namespace := range []string{"a", "b", "c"} {
		l.join(namespace, burstable, 6)
	}
	ids := l.admit(18)
	for round := range slices.Chunk(ids, 3) {
		if max(place(round, "a"), place(round, "b"), place(round, "c")) > 3 {
			t.Fatalf("a namespace missed its turn: %v", ids)
		}
	}
}

func TestMaxClassCapsANamespaceInTheQueue(t *testing.T) {
	t.Parallel()
	l := newLine(t, 1, object{"maxClass": object{"trial-*": "besteffort"}})
	l.join("trial-x", guaranteed, 8)
	l.join("trial-y", guaranteed, 8)
	l.join("trial-z", guaranteed, 8)
	l.join("shop", guaranteed, 4)
	// Uncapped, the four namespaces would take turns.
	if ids := l.admit(9); strings.Count(strings.Join(ids, " "), "shop") != 4 {
		t.Errorf("the first let in were %v; want every other one from shop", ids)
	}
}

func TestClassComesFromEitherCgroupDriver(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	network := n.Network(string(marshal(object{"cniVersion": "1.0.0", "name": "pods", "plugins": []object{wrap(object{
		"capabilities": object{"cgroupPath": true}, "criticalNamespaces": []string{"infra-*", "trial-root"},
		"maxClass": object{"trial-*": "burstable", "trial-free": "besteffort"},
	}, puppet("a", nil))}})))
	const uid = "9be2_4f1c"
	for i, tc := range []struct{ namespace, cgroup, want string }{
		{"shop", guaranteed, "guaranteed"},
		{"shop", burstable, "burstable"},
		{"shop", bestEffort, "besteffort"},
		{"shop", "/kubepods.slice/kubepods-pod" + uid + ".slice", "guaranteed"},
		{"shop", "/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod" + uid + ".slice", "burstable"},
		{"shop", "kubepods-besteffort-pod" + uid + ".slice", "besteffort"},
		{"shop", "", "burstable"},
		{"kube-system", bestEffort, "besteffort"},
		{"infra-dns", bestEffort, "critical"},
		{"trial-a", guaranteed, "burstable"},
		{"trial-a", bestEffort, "besteffort"},
		{"trial-root", guaranteed, "burstable"},
		{"trial-free", guaranteed, "besteffort"},
	} {
		pod := n.Pod(tc.namespace, crowd("pod", i).id)
		if tc.cgroup != "" {
			pod.Runtime.CapabilityArgs = object{"cgroupPath": tc.cgroup}
		}
		n.must(network.Add(rig.Context(t), pod))
		if got := n.Records()[i].Class; got != tc.want {
			t.Errorf("%s in %q is %s, want %s", tc.namespace, tc.cgroup, got, tc.want)
		}
	}
}
