package bench

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/node"
)

const bridgeArm = "bridge"

// A topology is a client's pod and a server's, on one node or on two that a veth joins.
//
//	client ── node 1 ── 192.0.2.1 ═══ 192.0.2.2 ── node 2 ── server
//	       10.128.1.0/24                       10.128.2.0/24
type topology struct {
	name, about           string
	nodes                 int
	against               string // the arm to compare it with
	tunnel                tunnel
	bridge, policies, tso bool
}

func (t topology) String() string { return t.name + ", " + console.Count(t.nodes, "node") }

func topologies(datapath string) (all []topology) {
	for nodes := 1; nodes <= 2; nodes++ {
		against, tunnels := bridgeArm, nodes == 2 && datapath == ovsconfig.Kernel
		if tunnels {
			against = "bridge-vxlan"
		}
		all = append(all,
			topology{name: "installed", about: "what install --ovs writes, with tenants; VXLAN between nodes", nodes: nodes, against: against},
			topology{name: "policies", about: "the same, with both pods isolated both ways and one port allowed", nodes: nodes, against: against, policies: true})
		if datapath == ovsconfig.Userspace {
			all = append(all, topology{name: "tso", about: "installed, on a switch with userspace-tso-enable", nodes: nodes, against: against, tso: true})
		}
		all = append(all, topology{name: bridgeArm, about: "the reference bridge + host-local; plain routes between nodes", nodes: nodes, bridge: true})
		if tunnels {
			all = append(all,
				topology{name: against, about: "bridge, over the kernel's own VXLAN link", nodes: nodes, bridge: true, tunnel: overVXLAN},
				topology{name: "encrypted", about: `installed, with "encryption": "wireguard"`, nodes: nodes, against: "bridge-wireguard", tunnel: overWireGuard},
				topology{name: "bridge-wireguard", about: "bridge, over plain WireGuard", nodes: nodes, bridge: true, tunnel: overWireGuard})
		}
	}
	return all
}

const trafficNamespace = "team-0"

func subnetOf(number int) string { return fmt.Sprintf("10.128.%d.0/24", number) }

// arm returns the network of one of the nodes.
func (t topology) arm(s Settings, number int) Arm {
	a := Arm{Name: t.name, network: "bench", version: "1.0.0", programs: []string{"ip"}}
	if t.bridge {
		a.plugins = []json.RawMessage{fmt.Appendf(nil, `{"type": "bridge", "isDefaultGateway": true, "mtu": %d, "ipam": {"type": "host-local", "subnet": %q}}`, t.tunnel.podMTU(), subnetOf(number))}
		return a
	}
	peers, encryption := "", model.Unencrypted
	if t.tunnel == overWireGuard {
		encryption = model.RequireEncryption
	}
	if other := 3 - number; t.nodes == 2 {
		peers = fmt.Sprintf(`{"address": "192.0.2.%d", "subnets": [%q], "publicKey": "%s"}`, other, subnetOf(other), keyOf(other).PublicKey())
	}
	a.plugins = []json.RawMessage{fmt.Appendf(nil, `{"type": "sluice-ovs", "datapath": %q, "subnets": [%q], "peers": [%s], "encryption": "%s", "tenants": [{"id": 1, "namespaces": [%q]}]}`,
		s.Datapath, subnetOf(number), peers, encryption, trafficNamespace)}
	return a.chained().wrapped(t.name, t.about, install.OVSDefaults())
}

func (t topology) measure(ctx context.Context, s Settings, each time.Duration) (got tcpFigures, err error) {
	var stages []*stage
	for number := 1; number <= t.nodes; number++ {
		st, err := newEmptyStage(ctx, s, t.arm(s, number), nil)
		if err != nil {
			return got, err
		}
		defer st.Close()
		stages = append(stages, st)
	}
	if err := t.prepare(ctx, s, stages); err != nil {
		return got, err
	}
	var pods []*pod
	for i, st := range []*stage{stages[0], stages[t.nodes-1]} {
		p, err := st.newPod(podNames[i], trafficNamespace)
		if err == nil {
			p.runtime.Args = append(p.runtime.Args, [2]string{"K8S_POD_UID", podNames[i]})
			err = st.Do(func() error { return st.add(ctx, p) })
		}
		if err != nil {
			return got, fmt.Errorf("adding the %s: %w", podNames[i], err)
		}
		pods = append(pods, p)
	}
	if t.tso {
		if err := pods[0].Do(checkTSO); err != nil {
			return got, err
		}
	}
	return measureTCP(ctx, pods[0], pods[1], each, t.policies)
}

func checkTSO() error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	on, err := tool.Features("eth0")
	if err == nil && !on["tx-tcp-segmentation"] {
		err = errors.New("the pod got no offloads: load the modules ifb, sch_htb, cls_u32 and act_mirred")
	}
	return err
}

var podNames = [2]string{"client", "server"}

// prepare comes before the first ADD, which makes the bridge.
func (t topology) prepare(ctx context.Context, s Settings, stages []*stage) error {
	for i, st := range stages {
		if t.tso { // the switch has no port yet, so it needs no restart
			if _, err := st.Run(ctx, "ovs-vsctl", "set", "Open_vSwitch", ".", "other_config:userspace-tso-enable=true"); err != nil {
				return err
			}
		}
		if t.policies {
			store := state.Open(st.Path(ovsconfig.DefaultStateDir), st.Path("/run/openvswitch"), ovsconfig.DefaultBridge)
			err := store.WritePolicies(state.EncodePolicies(t.policiesOf(i)))
			if store.Close(); err != nil {
				return err
			}
		}
	}
	if t.nodes == 1 {
		return nil
	}
	if err := wire(stages[0].Node, stages[1].Node); err != nil {
		return fmt.Errorf("joining the nodes: %w", err)
	}
	for i, st := range stages {
		if err := t.connect(ctx, s, st, i+1); err != nil {
			return err
		}
	}
	return nil
}

func wire(a, b *node.Node) error {
	space, err := os.Open(b.NetNS())
	if err != nil {
		return err
	}
	defer func() { _ = space.Close() }()
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: "uplink", Flags: net.FlagUp, TxQLen: -1})
	veth.PeerName, veth.PeerNamespace = "uplink", netlink.NsFd(space.Fd())
	return a.Do(func() error { return netlink.LinkAdd(veth) })
}

// policiesOf returns what the agent of the node with that index would compile.
func (t topology) policiesOf(index int) model.Policies {
	const both, client, server = model.Ingress | model.Egress, 1, 2
	ports := []model.Ports{{Protocol: unix.IPPROTO_TCP, First: serverPort, Last: serverPort}}
	p := model.Policies{
		Enforced: true, Count: 2, Namespaces: []model.Namespace{{Key: model.KeyOf(trafficNamespace, "", "").Namespace, Isolated: both}},
		Rules: []model.Rule{
			{ID: 1, Direction: model.Egress, Subjects: []uint32{client}, Peers: []uint32{server}, Ports: ports},
			{ID: 2, Direction: model.Ingress, Subjects: []uint32{server}, Peers: []uint32{client}, Ports: ports},
		},
	}
	for i, name := range podNames {
		on, host := i*(t.nodes-1), 2+i*(2-t.nodes)
		e := model.Endpoint{Key: model.KeyOf(trafficNamespace, name, name), Identity: uint32(client + i), Addrs: []netip.Addr{netip.AddrFrom4([4]byte{10, 128, byte(on + 1), byte(host)})}}
		if on == index {
			e.Local, e.Isolated = true, both
		}
		p.Endpoints = append(p.Endpoints, e)
	}
	return p
}
