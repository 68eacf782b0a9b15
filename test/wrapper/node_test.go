package wrapper_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A testNode is a throwaway node on which the puppet keeps a history.
type testNode struct {
	*rig.Node
	t *testing.T
}

func newNode(t *testing.T, shared ...string) *testNode {
	t.Helper()
	if _, err := os.Stat(filepath.Join(rig.ToolDir(), "puppet")); err != nil {
		t.Fatalf("%v; run make tools", err)
	}
	n := &testNode{Node: rig.NewNode(t, node.Options{Shared: shared}), t: t}
	n.must(os.Mkdir(n.Path(script.Dir), 0o755))
	n.forget()
	return n
}

func (n *testNode) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *testNode) write(path string, data []byte) {
	n.t.Helper()
	n.must(os.WriteFile(n.Path(path), data, 0o755))
}

// sandbox makes a network namespace.
func (n *testNode) sandbox(id string) sandbox {
	n.t.Helper()
	return sandbox{id: id, netns: n.Pod("", id).NetNS()}
}

// crowd returns a sandbox with nothing at its path, which spares the kernel when
// a test needs very many.
func crowd(namespace string, i int) sandbox {
	id := fmt.Sprint(namespace, "-", i)
	return sandbox{id: id, netns: "/run/netns/" + id, namespace: namespace}
}

func (n *testNode) release(id string) { n.write(script.Go(id), nil) }
func (n *testNode) releaseAll()       { n.write(script.AllGo, nil) }
func (n *testNode) forget()           { n.write(script.History, nil) }

// history leaves out a line that is being written, or that a kill cut short.
func (n *testNode) history() []script.Event {
	n.t.Helper()
	data, err := os.ReadFile(n.Path(script.History))
	n.must(err)
	var events []script.Event
	for line := range bytes.Lines(data) {
		var e script.Event
		if json.Unmarshal(line, &e) == nil {
			events = append(events, e)
		}
	}
	return events
}

func (n *testNode) begun() []script.Event {
	n.t.Helper()
	return slices.DeleteFunc(n.history(), func(e script.Event) bool { return e.Kind != script.Begin })
}

// wantRuns compares the puppet's runs so far, each as "ADD container puppet".
func (n *testNode) wantRuns(want ...string) {
	n.t.Helper()
	var got []string
	for _, e := range n.begun() {
		got = append(got, e.Command+" "+e.Container+" "+e.Puppet)
	}
	if diff := cmp.Diff(want, got, cmpopts.EquateEmpty()); diff != "" {
		n.t.Errorf("the delegates' runs (-want +got):\n%s", diff)
	}
}

func (n *testNode) await(kind, command, id string) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprintf("%q from the delegate's %s of %s", kind, command, id), func() error {
		if !slices.ContainsFunc(n.history(), func(e script.Event) bool { return e.Kind == kind && e.Command == command && e.Container == id }) {
			return errors.New("it is not in the history")
		}
		return nil
	})
}

func (n *testNode) awaitRuns(count int) []script.Event {
	n.t.Helper()
	var begun []script.Event
	rig.Eventually(n.t, fmt.Sprint(count, " runs of the delegate"), func() error {
		if begun = n.begun(); len(begun) < count {
			return fmt.Errorf("there are %d", len(begun))
		}
		return nil
	})
	return begun
}

// running starts a call and returns once its delegate has begun.
func (n *testNode) running(command string, s sandbox, config object) *call {
	n.t.Helper()
	c := n.start(command, s, config)
	n.await(script.Begin, command, s.id)
	return c
}

// occupy fills the workers with calls that last until they are released.
func (n *testNode) occupy(command string, count int, keys object) []*call {
	n.t.Helper()
	calls := make([]*call, count)
	for i := range calls {
		calls[i] = n.running(command, crowd("busy"+command, i), wrap(keys, puppet("a", acts{command: hold})))
	}
	return calls
}

// peak returns the most runs that were alive at once, among those that counts
// accepts. A run lasts from its first sign of life to its last, or its child's.
func peak(history []script.Event, counts func(script.Event) bool) int {
	last := map[uint64]int{}
	for i, e := range history {
		last[e.Run] = i
	}
	alive, most := map[uint64]bool{}, 0
	for i, e := range history {
		if counts(e) {
			alive[e.Run] = true
			most = max(most, len(alive))
		}
		if last[e.Run] == i {
			delete(alive, e.Run)
		}
	}
	return most
}

func isAdd(e script.Event) bool { return e.Command == "ADD" }
func anyRun(script.Event) bool  { return true }

// processes counts the node's live processes with that name.
func (n *testNode) processes(name string) (count int) {
	paths, _ := filepath.Glob(n.Path("/proc/[0-9]*/stat"))
	for _, path := range paths {
		stat, _ := os.ReadFile(path)
		if _, state, ok := bytes.Cut(stat, []byte("("+name+") ")); ok && state[0] != 'Z' && state[0] != 'X' {
			count++
		}
	}
	return count
}

func (n *testNode) awaitProcesses(name string, count int) {
	n.t.Helper()
	rig.Eventually(n.t, fmt.Sprintf("%d processes named %s", count, name), func() error {
		if got := n.processes(name); got != count {
			return fmt.Errorf("there are %d", got)
		}
		return nil
	})
}
