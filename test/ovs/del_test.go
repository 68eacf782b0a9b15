package ovs_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// bothWays runs a test on a wrapped network, and on an unwrapped one with an IPAM plugin.
func bothWays(t *testing.T, test func(*testing.T, *site)) {
	t.Parallel()
	t.Run("wrapped", func(t *testing.T) {
		t.Parallel()
		test(t, newSite(t, nil))
	})
	t.Run("unwrapped with IPAM", func(t *testing.T) {
		t.Parallel()
		test(t, newNode(t, 1).unwrapped(hostLocal))
	})
}

func TestDELTwiceLeavesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		s.del(s.Pod("shop", "before-the-bridge"))
		others := s.bystanders()
		for _, kind := range []string{"veth", "port", "flow", "lease", "record"} {
			if !strings.Contains(strings.Join(others.before, "\n"), kind+" ") {
				t.Fatalf("no %s shows for a running pod, so none would for a leaked one: %q", kind, others.before)
			}
		}
		s.del(s.Pod("shop", "never-added"))
		must(t, os.WriteFile(s.Path("/run/plain"), nil, 0o600))
		for i, netns := range []string{"as it was", "removed", "", "/run/netns/missing", "/run/plain"} {
			p := s.MustAdd("shop", fmt.Sprint("pod", i))
			if netns == "removed" {
				must(t, p.Remove())
			} else if netns != "as it was" {
				p.Runtime.NetNS = netns
			}
			for range 2 {
				s.del(p)
				others.areAlone()
			}
		}
	})
}

func TestDamagedState(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		others, p := s.bystanders(), s.Pod("shop", "pod")
		for _, damage := range []string{
			"for f in slots.v1 pods.v1/*; do : >$f; done",
			"for f in slots.v1 locks.v1 pods.v1/*; do yes | head -c 8128 >$f; done",
			"for f in slots.v1 pods.v1/*; do truncate -s 64 $f; done",
			"for f in slots.v1 locks.v1 pods.v1/*; do rm $f; mkdir -p $f/junk; done",
			"for f in slots.v1 locks.v1 pods.v1/*; do rm $f; mkfifo $f; done",
			"rm -r pods.v1 slots.v1; echo junk >pods.v1",
			"rm -r /run/sluice-ovs",
		} {
			for _, first := range []string{"DEL", "ADD"} {
				t.Logf("%s, then %s", damage, first)
				s.add(p)
				s.sh("cd %s; %s", stateDir, damage)
				if first == "DEL" {
					s.del(p)
					if left := strings.Join(s.traces(), "\n"); strings.Contains(left, vethOf(p)) || strings.Contains(left, p.Addr(v6).String()) {
						t.Fatalf("DEL left something of %s at %s:\n%s", vethOf(p), p.Addr(v6), left)
					}
				}
				next := s.MustAdd("shop", "next")
				others.areReachedBy(next)
				s.del(next)
				must(t, next.Remove())
				if first == "ADD" {
					others.areReachedBy(p)
					s.del(p)
				}
				others.areAlone()
			}
		}
	})
}

func TestDELWithOVSDown(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		others, p, next := s.bystanders(), s.Pod("shop", "pod"), s.Pod("shop", "next")
		for _, daemons := range [][]node.Daemon{{node.VSwitchd}, {node.OVSDBServer}, {node.OVSDBServer, node.VSwitchd}} {
			for _, retried := range []bool{true, false} {
				t.Logf("%s down, DEL retried: %t", daemons, retried)
				s.add(p)
				s.kill(daemons...)
				wantError(t, s.Del(rig.Context(t), p), types.ErrTryAgainLater, "is not running")
				s.start(daemons...)
				if retried {
					s.del(p)
				}
				s.del(s.add(next))
				others.areAlone()
			}
		}
	})
}

func TestFullSubnetFillsAgainAfterAReboot(t *testing.T) {
	t.Parallel()
	const size = 13
	builtIn := keys{"subnets": `["10.128.1.0/28"]`}
	plugin := keys{"subnets": "", "ipam": `{"type": "host-local", "subnet": "10.128.1.0/28"}`}
	for name, c := range map[string]struct {
		keys            keys
		restart, forget bool
	}{
		"reboot":                      {builtIn, true, true},
		"reboot with IPAM":            {plugin, true, true},
		"state on disk":               {builtIn, true, false},
		"state on disk with IPAM":     {plugin, true, false},
		"only the pods die":           {builtIn, false, false},
		"only the pods die with IPAM": {plugin, false, false},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, c.keys)
			old, fresh := s.pods("shop", "old", size), s.pods("shop", "new", size)
			s.burst(old)
			if err := s.Add(rig.Context(t), fresh[0]); err == nil {
				t.Fatal("the subnet is not full")
			}
			full := len(s.traces())

			if c.restart {
				s.kill(node.VSwitchd, node.OVSDBServer)
				s.sh("nft flush ruleset; ip link del sluice0; rm -r /run/openvswitch")
			}
			atOnce(t, old, func(p *rig.Pod) error { return p.Remove() })
			rig.Eventually(t, "the kernel to free the pods", func() error {
				_, err := s.Run(t.Context(), "sh", "-c", "! ls /sys/class/net | grep slcv")
				return err
			})
			if c.forget {
				s.sh("rm -r /run/sluice /run/sluice-ovs")
			}
			if c.restart {
				s.start(node.OVSDBServer, node.VSwitchd)
			}
			must(t, s.Status(rig.Context(t)))

			s.burst(fresh)
			if now := s.traces(); len(now) != full {
				t.Errorf("the node keeps %d things, and kept %d before:\n%s", len(now), full, strings.Join(now, "\n"))
			}
			s.delAll(old) // late, as after a runtime's own restart
			s.check(fresh...)
			s.delAll(fresh)
			s.wantTraces(nil)
		})
	}
}

func TestDELThatSucceedsHasCutThePodOff(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		others, p := s.bystanders(), s.Pod("shop", "pod")
		plugin := s.List.Plugins[0]
		failures := 0
		for limit := 3; limit <= 24; limit++ {
			s.add(p)
			cmd := exec.CommandContext(rig.Context(t), "sh", "-c", fmt.Sprintf(`ulimit -n %d; exec "$0"`, limit), filepath.Join(rig.BinDir(), plugin.Network.Type))
			cmd.Env = []string{"CNI_COMMAND=DEL", "CNI_CONTAINERID=pod", "CNI_IFNAME=eth0", "CNI_PATH=" + rig.BinDir() + ":" + rig.ToolDir()}
			cmd.Stdin = strings.NewReader(`{"cniVersion": "1.1.0", "name": "pods", ` + string(plugin.Bytes[1:]))
			if s.Do(cmd.Run) != nil {
				failures++
				s.del(p)
			}
			if others.areAlone(); t.Failed() {
				t.Fatalf("that was with a limit of %d open files", limit)
			}
		}
		if failures == 0 || failures == 22 {
			t.Errorf("%d DELs failed, so the limits do not span what it needs", failures)
		}
	})
}

// containerd gives DEL the config that it has now.
func TestDELWithAnotherBridgeInTheConfig(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	p := s.MustAdd("shop", "pod")
	s.wrapped(keys{"bridge": `"renamed"`}).del(p)
	s.sh("! ip link show %s", vethOf(p))
}
