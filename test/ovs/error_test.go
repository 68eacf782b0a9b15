package ovs_test

import (
	"os"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// wantUntouched checks that the node has no bridge, link, rule or state of ours.
func (s *site) wantUntouched() {
	s.t.Helper()
	if found := s.sh("ovs-vsctl list-br; ls /sys/class/net | grep -E '^(slc|sluice)' || true; nft list ruleset"); found != "" {
		s.t.Errorf("the node has:\n%s", found)
	}
}

func TestBadConfigTouchesNothing(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1)
	p := s.Pod("shop", "pod")
	for _, c := range []struct{ key, value string }{
		{"subnets", ""},
		{"subnets", `"10.128.1.0/24"`},
		{"subnets", `["10.128.1.5/24"]`},
		{"subnets", `["10.128.1.0/31"]`},
		{"ipam", `{"type": "host-local"}`},
		{"bridge", `"../../etc"`},
		{"datapath", `"dpdk"`},
		{"ovsRunDir", `"relative"`},
		{"stateDir", `7`},
		{"mtu", `1000`},
		{"clusterCIDRs", `["everything"]`},
		{"masquerade", `"yes"`},
		{"tenants", `[{"id": 0, "namespaces": ["shop"]}]`},
		{"globalNamespaces", `["[a"]`},
		{"vxlanPort", `65536`},
		{"peers", `[{"address": "192.0.2.2", "subnets": ["10.128.0.0/16"]}]`},
	} {
		for _, s := range []*site{s.wrapped(keys{c.key: c.value}), s.unwrapped(keys{c.key: c.value})} {
			wantError(t, s.Add(rig.Context(t), p), types.ErrInvalidNetworkConfig, c.key)
		}
	}
	s.wantUntouched()
	if _, err := os.Stat(s.Path("/run/sluice-ovs")); err == nil {
		t.Error("the state folder was made")
	}
}

func TestOVSNotRunning(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		p := s.Pod("shop", "pod")
		refused := func() {
			for _, d := range []node.Daemon{node.VSwitchd, node.OVSDBServer} {
				s.kill(d)
				wantError(t, s.Add(rig.Context(t), p), types.ErrTryAgainLater, string(d)+" is not running", "systemctl start")
			}
			s.start(node.OVSDBServer, node.VSwitchd)
		}
		refused()
		s.wantUntouched()
		others := s.bystanders()
		refused()
		others.areReachedBy(s.add(p))
		s.del(p)
		others.areAlone()
	})
}

func TestMissingKernelDatapath(t *testing.T) {
	t.Parallel()
	s := (&site{Node: rig.NewNode(t, node.Options{OVS: true}), t: t, number: 1}).wrapped(keys{"datapath": ""})
	p := s.Pod("shop", "pod")
	wantError(t, s.Add(rig.Context(t), p), 0, "no kernel datapath", "modprobe openvswitch", `"datapath": "netdev"`)
	wantError(t, s.Status(rig.Context(t)), 50, "no kernel datapath")
	s.wantUntouched()

	// The advice works.
	must(t, s.wrapped(keys{"datapath": `"netdev"`}).add(p).Ping(rig.Context(t), p.Gateway(v4)))
}

func TestFullSubnet(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/29", "fd00:128:1::/64"]`})
	others, pods := s.bystanders(), s.pods("shop", "pod", 4)
	s.burst(pods[:3])
	full := s.traces()
	wantError(t, s.Add(rig.Context(t), pods[3]), types.ErrTryAgainLater, "10.128.1.0/29 is full with 5 pods", `"subnets"`)
	s.wantTraces(full)

	// The advice works, under running pods.
	others.areReachedBy(s.wrapped(keys{"subnets": `["10.128.1.0/28", "fd00:128:1::/64"]`}).add(pods[3]), pods[0])
}

func TestChangesThatWouldHarmRunningPodsAreRefused(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	others, p := s.bystanders(), s.Pod("shop", "pod")
	s.Must("ovs-vsctl", "add-br", "theirs", "--", "set", "bridge", "theirs", "datapath_type="+datapath,
		"--", "add-port", "theirs", "their-port", "--", "set", "interface", "their-port", "type=internal")
	another := s.Node.Network(strings.Replace(s.conflist, `"pods"`, `"another"`, 1))
	wantError(t, another.Add(rig.Context(t), p), types.ErrInvalidNetworkConfig, "bridge", `"pods"`)
	for key, value := range map[string]string{"subnets": subnetsOf(2), "bridge": `"theirs"`} {
		wantError(t, s.wrapped(keys{key: value}).Add(rig.Context(t), p), types.ErrInvalidNetworkConfig, key)
	}
	others.areAlone()
	if flows := s.Must("ovs-ofctl", "dump-flows", "theirs"); !strings.Contains(flows, "NORMAL") {
		t.Errorf("the other bridge's flows are now:\n%s", flows)
	}
}

func TestFailedADDLeavesNothing(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		others, p := s.bystanders(), s.Pod("shop", "pod")
		s.sh("ip -n pod link add eth0 type bridge")
		wantError(t, s.Add(rig.Context(t), p), 0, `already has an interface "eth0"`)
		others.areAlone()
		s.sh("ip -n pod link del eth0")

		// The next slot's port number is taken.
		s.sh("ovs-vsctl add-port sluice0 squatter -- set interface squatter type=internal ofport_request=%d", 32768+3)
		wantError(t, s.Add(rig.Context(t), p), 0, "to Sluice")
		others.areAlone()

		p.Runtime.NetNS = "/run/netns/missing"
		wantError(t, s.Add(rig.Context(t), p), types.ErrInvalidNetNS, "CNI_NETNS")
		others.areAlone()
	})
}

func TestVXLANPortInUse(t *testing.T) {
	t.Parallel()
	first := newSite(t, keys{"peers": `[{"address": "192.0.2.2", "subnets": ["10.128.2.0/24"]}]`})
	first.MustAdd("shop", "first")
	k := keys{"bridge": `"second"`, "subnets": subnetsOf(3), "peers": `[{"address": "192.0.2.2", "subnets": ["10.128.4.0/24"]}]`}
	p := first.Pod("shop", "second")
	wantError(t, first.wrapped(k).Add(rig.Context(t), p), 0, "tunnel", "vxlanPort")
	k["vxlanPort"] = "4790"
	first.wrapped(k).add(p)
}
