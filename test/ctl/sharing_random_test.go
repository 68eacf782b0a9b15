package ctl_test

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

var sharingSeeds = flag.Int("sharing.seeds", 4, "histories of TestEachPluginRunsOnceInAnyOrder without an agent")

// A history installs, restarts and removes four programs on one node. Each is named after its plugin.
type history struct {
	*host
	everyFile bool // the mesh adds itself to every config, as Linkerd does, and not only to the first, as Istio does
	withAgent bool

	installed map[string]bool
	copyIsDue bool // the chained CNI has started, and waits for a network
	stopAgent func()
	steps     []string
}

func TestEachPluginRunsOnceInAnyOrder(t *testing.T) {
	for seed := range *sharingSeeds + 2 {
		t.Run(fmt.Sprint("seed ", seed), func(t *testing.T) {
			t.Parallel()
			random := rand.New(rand.NewPCG(uint64(seed), 0))
			h := &history{host: newHost(t, node.Options{}), everyFile: seed%2 == 1, withAgent: seed < 2, installed: map[string]bool{}, stopAgent: func() {}}
			for range 80 {
				program := []string{"net", "mesh", "chained", "sluice"}[random.IntN(4)]
				h.step(program, h.installed[program] && random.IntN(map[bool]int{true: 5, false: 2}[program == "net"]) == 0, random)
				if h.withAgent {
					rig.Eventually(t, fmt.Sprint("the node to settle after ", h.steps), h.check)
				} else if err := h.check(); err != nil {
					t.Fatalf("after %q: %v", h.steps, err)
				}
			}
		})
	}
}

func (h *history) step(program string, remove bool, random *rand.Rand) {
	if program == "sluice" && !remove && !h.withAgent && !h.installed["net"] {
		return // install would refuse
	}
	h.steps = append(h.steps, map[bool]string{true: "-", false: "+"}[remove]+program)
	if h.installed[program] = !remove; program != "sluice" && remove {
		h.must(os.Remove(h.bin(program)))
	} else if program != "sluice" {
		h.impersonate(program)
	}
	switch {
	case program == "net" && remove:
		h.must(os.Remove(h.conf("10-net.conflist")))
	case program == "net":
		version := []string{"0.3.1", "0.4.0", "1.0.0"}[random.IntN(3)]
		h.store("10-net.conflist", object{"cniVersion": version, "name": "net", "plugins": []any{object{"type": "net", "start": len(h.steps)}}})
	case program == "chained":
		if h.copyIsDue = !remove; remove {
			h.must(os.RemoveAll(h.conf(chainedConfig)))
		}
	case program == "mesh" && remove:
		for i, name := range h.configs() {
			if i == 0 || h.everyFile {
				h.setPlugin(name, "mesh", false)
			}
		}
	case program == "sluice":
		if h.stopAgent(); remove {
			h.ctl(0, "uninstall")
		} else if h.withAgent {
			h.stopAgent = h.startAgent(rig.BinDir())
		} else {
			h.ctl(0, "install", "--workers", fmt.Sprint(1+random.IntN(2)))
		}
	}
}

// watch does what the programs do by themselves.
func (h *history) watch() {
	if h.copyIsDue {
		h.copyIsDue = !h.chain(chainedConfig, "chained")
	}
	names := h.configs()
	for i, name := range names {
		// An entry that the mesh leaves behind another program's file is no business of ours, so there it tidies up.
		if wanted := i == 0 || h.everyFile; h.installed["mesh"] && (wanted || !strings.Contains(names[0], "sluice")) {
			h.setPlugin(name, "mesh", wanted)
		}
	}
}

func (h *history) check() error {
	if h.withAgent && h.installed["sluice"] {
		if err := h.agentSays(map[bool]string{true: "200 OK", false: "503"}[h.installed["net"]]); err != nil {
			return err
		}
	}
	if h.watch(); len(h.configs()) == 0 {
		return nil
	}
	nw, err := h.firstNetwork()
	if err != nil {
		return err
	}
	before := h.recordCount()
	added, deleted, err := h.tryPod(nw)
	if !h.installed["net"] {
		if err == nil {
			return fmt.Errorf("a pod started with no network, by %q", added)
		}
		return nil
	}
	if h.recordCount() == before+2 {
		added, deleted = append(added, "sluice"), append(deleted, "sluice")
	}
	want := slices.DeleteFunc([]string{"chained", "mesh", "net", "sluice"}, func(program string) bool { return !h.installed[program] })
	if err != nil || added[0] != "net" || !slices.Equal(slices.Sorted(slices.Values(added)), want) || !slices.Equal(added, deleted) {
		return fmt.Errorf("the ADD ran %q and the DEL %q, want each of %q once: %w", added, deleted, want, err)
	}
	return nil
}
