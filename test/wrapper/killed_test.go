package wrapper_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestTheNextCallRecordsAKilledOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	keys := object{"workers": 1}
	running := n.running("ADD", crowd("shop", 1), wrap(keys, puppet("a", nil), object{"type": "puppet", "on": acts{"ADD": hold}}))
	n.awaitRuns(2)
	n.start("ADD", crowd("shop", 2), wrap(keys, puppet("a", nil))).blocks(aWorker).kill()
	// A call cannot know when it is killed, so it keeps noting how long it has lasted.
	rig.Eventually(t, "the call to note a second", func() error {
		notes, _ := filepath.Glob(n.Path(runDir + "/unfinished.v1/*"))
		for _, path := range notes {
			var r timing.Record
			if data, _ := os.ReadFile(path); json.Unmarshal(data, &r) == nil && r.ContainerID == "shop-1" && r.TotalMs >= 1000 {
				return nil
			}
		}
		return errors.New("it has not")
	})
	running.kill()
	for range 2 {
		n.start("DEL", crowd("shop", 1), wrap(keys, puppet("a", nil))).succeeds()
	}

	if records := n.Records(); len(records) != 4 {
		t.Fatalf("want two ADDs and two DELs in %+v", records)
	}
	slow, queued := n.record("ADD", "shop-1"), n.record("ADD", "shop-2")
	if wantPartsWithinTotal(t, slow); slow.Outcome != timing.Timeout || slow.PodUID == "" || slow.TotalMs < 1000 || len(slow.Delegates) != 2 || !containsAll(slow.Error, "killed", `"puppet"`) {
		t.Errorf("the call that ran has %+v", slow)
	}
	if !strings.Contains(queued.Error, "a worker") {
		t.Errorf("the call that waited has %+v", queued)
	}
}

func TestAHeldADDThatIsKilledHasNotFailed(t *testing.T) {
	t.Parallel()
	n := newPacedNode(t)
	n.standStill()
	p := n.shopPod()
	n.call("ADD", p, nil).blocks(pacing).kill()
	n.delete(p)
	if r := n.record("ADD", p.id); r.Outcome != timing.Deferred {
		t.Errorf("got %+v", r)
	}
}

func TestTheAgentRecordsAKilledCall(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	config, dir := wrap(nil, puppet("a", acts{"ADD": hold})), t.TempDir()
	n.must(os.WriteFile(filepath.Join(dir, "10-pods.conf"), marshal(config), 0o644))
	agent := n.launch("the agent", exec.Command(filepath.Join(rig.BinDir(), "sluice-agent"), "--conf-dir", dir))
	defer agent.kill()
	n.running("ADD", crowd("shop", 1), config).kill()
	rig.Eventually(t, "its record", func() error {
		if data, err := os.ReadFile(n.Path(logFile)); err != nil || !slices.Contains(data, '\n') {
			return errors.New("there is none")
		}
		return nil
	})
	if r := n.record("ADD", "shop-1"); r.Outcome != timing.Timeout {
		t.Errorf("got %+v", r)
	}
}
