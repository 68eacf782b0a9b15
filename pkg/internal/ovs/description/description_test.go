package description_test

import (
	"errors"
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/node"
)

var update = flag.Bool("update", false, "write the golden files of a new Revision")

const (
	flat    = `{"subnets": ["10.128.0.0/23"]}`
	tenants = `{"subnets": ["10.128.0.0/23", "fd00:1::/64"], "clusterCIDRs": ["10.128.0.0/14", "fd00::/16"], "datapath": "netdev", "masquerade": false, "serviceCIDRs": ["10.96.0.0/16"],
		"isolateNamespaces": true, "tenants": [{"id": 10, "namespaces": ["shop"]}, {"id": 20, "namespaces": ["bank"]}],
		"peers": [{"address": "192.0.2.1", "subnets": ["10.128.0.0/23"]}, {"address": "192.0.2.2", "subnets": ["10.128.2.0/23", "fd00:2::/64"]},
			{"address": "2001:db8::3", "subnets": ["10.128.4.0/23"]}]}`
	encrypted = `{"subnets": ["10.128.0.0/23"], "encryption": "wireguard", "peers": [{"address": "192.0.2.1", "subnets": ["10.128.0.0/23"]},
		{"address": "192.0.2.2", "subnets": ["10.128.2.0/23"], "publicKey": "AQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQEBAQE="}, {"address": "2001:db8::3", "subnets": ["10.128.4.0/23"]}]}`
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func network(t *testing.T, entry string) description.Network {
	t.Helper()
	c, err := ovsconfig.Parse([]byte(entry))
	must(t, err)
	return description.NewNetwork("pods", c)
}

func policies() model.Policies {
	local, remote := model.KeyOf("shop", "pod", "uid"), model.KeyOf("bank", "remote", "uid")
	return model.Policies{
		Version: 7, ClusterWide: model.Ingress | model.Egress, Gateways: []netip.Addr{netip.MustParseAddr("10.128.2.1")},
		Namespaces: []model.Namespace{{Key: local.Namespace, Isolated: model.Egress}},
		Endpoints: []model.Endpoint{
			{Key: local, Identity: 1, Addrs: []netip.Addr{netip.MustParseAddr("10.128.0.2")}, Local: true, Isolated: model.Ingress | model.Egress, Selected: model.Egress},
			{Key: model.KeyOf("shop", "audited", "uid"), Identity: 3, Local: true, Isolated: model.Egress, Selected: model.Ingress, Audited: true},
			{Key: remote, Identity: 2, Addrs: []netip.Addr{netip.MustParseAddr("10.128.2.2"), netip.MustParseAddr("fd00:2::2")}},
		},
		Rules: []model.Rule{
			{ID: 1, Direction: model.Ingress, Subjects: []uint32{1}, Peers: []uint32{1, 2}},
			{ID: 2, Direction: model.Egress, Subjects: []uint32{1}, Peers: []uint32{2}, Ports: []model.Ports{{Protocol: 6, First: 80, Last: 80, Identity: 2}}},
			{
				ID: 3, Direction: model.Egress, Subjects: []uint32{1}, Ports: []model.Ports{{Protocol: 17, First: 53, Last: 56}, {Protocol: 132, Last: 65535}},
				Blocks: []netip.Prefix{netip.MustParsePrefix("0.0.0.0/0"), netip.MustParsePrefix("2001:db8::/33")},
			},
			{ID: 4, Tier: model.Admin, Action: model.DenyUndescribed, Direction: model.Egress, Subjects: []uint32{1}, Namespaces: []uint32{remote.Namespace}},
			{ID: 5, Tier: model.Admin, Action: model.Pass, Direction: model.Egress, Subjects: []uint32{1}, Peers: []uint32{2}, Ports: []model.Ports{{Protocol: 17, First: 53, Last: 53}}},
			{ID: 6, Tier: model.Baseline, Action: model.Deny, Direction: model.Egress, Subjects: []uint32{1}, Blocks: []netip.Prefix{netip.MustParsePrefix("169.254.0.0/16")}},
			{ID: 7, Tier: model.Baseline, Direction: model.Ingress, Subjects: []uint32{3}, Namespaces: []uint32{local.Namespace}},
		},
	}
}

// describe returns a node with a pod from each namespace. One with tenants has policies too.
func describe(t *testing.T, entry string, namespaces ...string) description.Node {
	t.Helper()
	in := description.Inputs{
		Network: network(t, entry), Peers: map[string]model.Peer{}, Start: "start", SocketDir: "/run/openvswitch/",
		Uplinks: links.Uplinks{DefaultMTU: 1450, Addrs: map[netip.Addr]int{netip.MustParseAddr("192.0.2.1"): 2}},
	}
	in.NodeAddress = in.Config.NodeAddress
	for i, p := range in.Config.Peers {
		in.Peers[fmt.Sprint("node-", i)] = p
	}
	if !in.Config.Flat() {
		in.Policies = policies()
	}
	for slot, namespace := range namespaces {
		link := model.Link{MTU: 1450, PodKey: model.KeyOf(namespace, "pod", "uid").Pod}
		pod := model.Pod{ContainerID: fmt.Sprint(slot), IfName: "eth0", Namespace: namespace, Slot: slot, Link: link}
		pod.Addresses = ipam.Subnets(in.Config.Subnets).Addresses(slot)
		in.Pods = append(in.Pods, description.Pod{ID: model.IDOf("sluice0", pod.ContainerID, pod.IfName), Pod: pod, HasVeth: true})
	}
	return description.Of(in)
}

// load puts flows in a real switch. It returns them as ovs-ofctl reads them back, and as we do.
func load(t *testing.T, flows []of.Flow) (text string, listed []of.Flow) {
	t.Helper()
	n, err := node.Start(t.Context(), node.Options{OVS: true})
	must(t, err)
	defer n.Close()
	_, err = n.Run(t.Context(), "ovs-vsctl", "add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev", "fail_mode=secure")
	must(t, err)
	conn, err := of.Dial(t.Context(), n.Path("/run/openvswitch/br0.mgmt"))
	must(t, err)
	defer conn.Close()
	for _, f := range flows {
		if _, err := conn.Exchange(of.Add(f)); err != nil {
			t.Fatalf("%s: %v", f, err)
		}
	}
	listed, err = conn.Exchange(of.ListAll())
	must(t, err)
	dump, err := n.Run(t.Context(), "ovs-ofctl", "-OOpenFlow14", "--no-stats", "--no-names", "dump-flows", "br0")
	must(t, err)
	return strings.Join(slices.Sorted(strings.Lines(dump)), ""), listed
}

// loadFirewall puts the tables in a real kernel, and returns them as nft reads them back.
func loadFirewall(t *testing.T, want description.Node) string {
	t.Helper()
	n, err := node.Start(t.Context(), node.Options{})
	must(t, err)
	defer n.Close()
	must(t, n.Do(func() error {
		return errors.Join(firewall.Replace(firewall.Name("sluice0"), want.Firewall), firewall.ReplacePolicies("sluice0", want.PolicyFirewall))
	}))
	// If a rule read back in another form, the agent would repair without end.
	var have description.Node
	must(t, n.Do(func() (err error) {
		have.Firewall, err = firewall.Read(firewall.Name("sluice0"))
		return err
	}))
	if differences := description.Compare(description.Node{Firewall: want.Firewall}, have).Differences; len(differences) > 0 {
		t.Error(description.Summary(differences))
	}
	text, err := n.Run(t.Context(), "nft", "--numeric", "list", "ruleset")
	must(t, err)
	// People save their firewall so, and load it when the node boots.
	_, err = n.Run(t.Context(), "sh", "-c", `(echo flush ruleset; nft list ruleset) | nft --check -f -`)
	must(t, err)
	lines := strings.Split(text, "\n") // versions of nft order the sets and break their lines differently
	for i := range lines {
		lines[i] = strings.TrimSpace(lines[i])
	}
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return line == "" }), "\n") + "\n"
}

// Nodes take up a changed description only if Revision changes with it. So a
// golden file, once written, is never rewritten: a new Revision has new ones.
func TestDescriptionOfThisRevision(t *testing.T) {
	for name, show := range map[string]func(description.Node) string{
		"flows": func(n description.Node) string {
			text, _ := load(t, n.Flows)
			return text
		},
		"firewall": func(n description.Node) string { return loadFirewall(t, n) },
		"rest": func(n description.Node) string {
			n.Flows, n.Firewall, n.PolicyFirewall = nil, firewall.Table{}, firewall.Table{}
			return strings.NewReplacer("} {", "}\n  {", "] ", "]\n").Replace(fmt.Sprintf("%+v\n", n))
		},
	} {
		t.Run(name, func(t *testing.T) {
			golden := fmt.Sprintf("testdata/revision-%d.%s.txt", description.Revision, name)
			got := fmt.Sprintf("flat:\n%s\nwith tenants and peers:\n%s\nencrypted:\n%s",
				show(describe(t, flat, "shop")), show(describe(t, tenants, "zoo")), show(describe(t, encrypted, "shop")))
			want, err := os.ReadFile(golden)
			if *update && errors.Is(err, os.ErrNotExist) {
				want, err = []byte(got), os.WriteFile(golden, []byte(got), 0o644)
			}
			must(t, err)
			if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
				t.Errorf("the description changed; raise Revision, then run this test with -update (-was +now):\n%s", diff)
			}
		})
	}
}

// If the switch listed a flow in another form than it was sent, the agent would repair without end.
func TestFlowsReadBackAsTheyWereSent(t *testing.T) {
	for _, entry := range []string{flat, tenants, encrypted, `{"subnets": ["fd00::/64"], "clusterCIDRs": ["0.0.0.0/0", "10.0.0.1/32"], "tenants": [{"id": 1, "namespaces": ["a"]}]}`} {
		want := description.Node{Flows: describe(t, entry, "shop", "shop", "bank", "default", "unlisted").Flows}
		_, listed := load(t, want.Flows)
		if differences := description.Compare(want, description.Node{Flows: listed}).Differences; len(differences) > 0 {
			t.Errorf("%s: %s", entry, description.Summary(differences))
		}
	}
}

// Deleting a pod would otherwise take a flow of another's.
func TestNoPodsFlowReplacesAnother(t *testing.T) {
	count := func(namespaces ...string) int { return len(describe(t, tenants, namespaces...).Flows) }
	namespaces, want := []string{"shop", "shop", "bank", "default", "unlisted", "unlisted"}, count()
	for _, namespace := range namespaces {
		want += count(namespace) - count()
	}
	if got := count(namespaces...); got != want {
		t.Errorf("the node has %d flows, and its pods one by one come to %d", got, want)
	}
}

// DEL finds the flows of an older release by their cookies, and running pods have these
// MAC addresses for themselves and their gateway.
// Nodes of different releases must give a pod the same key and tenant.
func TestVersion1Names(t *testing.T) {
	v4, v6 := model.Address{Prefix: netip.MustParsePrefix("10.128.1.2/23")}, model.Address{Prefix: netip.MustParsePrefix("fd00:1::a:102/64")}
	got := []string{
		fmt.Sprintf("%#x", pipeline.PodCookie(0x6e2eca378b793a)), fmt.Sprintf("%#x", pipeline.PeerCookie("node-b")),
		fmt.Sprintf("%#x", pipeline.Marker(0xfedcba9876543210).Cookie), fmt.Sprintf("%#x", pipeline.SharedCookie),
		model.Pod{Addresses: []model.Address{v4, v6}}.MAC().String(), model.Pod{Addresses: []model.Address{v6}}.MAC().String(), model.GatewayMAC.String(),
		fmt.Sprint(model.Pod{Slot: 1}.Port()),
		fmt.Sprintf("%#x", model.KeyOf("shop", "web", "uid").Number()), fmt.Sprint(model.TenantOfNamespace("shop")),
	}
	want := []string{
		"0x116e2eca378b793a", "0x12d1241755db3a3c",
		"0x13dcba9876543210", "0x1000000000000000",
		"0a:5c:0a:80:01:02", "0a:5c:00:0a:01:02", "06:5c:00:00:00:01",
		"32769",
		"0x6196ea028d25d614", "16507500",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// A setting that the fingerprint missed would never reach a bridge that is already set up.
func TestFingerprintFollowsTheDescription(t *testing.T) {
	with := func(keys string) uint64 { return network(t, `{"subnets": ["10.128.0.0/23"], `+keys+`}`).Fingerprint }
	seen := map[uint64]string{}
	for _, keys := range []string{
		`"type": "sluice-ovs"`, `"subnets": ["10.128.0.0/22"]`, `"subnets": null, "ipam": {"type": "host-local"}`, `"clusterCIDRs": ["10.128.0.0/14"]`,
		`"datapath": "netdev"`, `"mtu": 1400`, `"masquerade": false`, `"vxlanPort": 8472`, `"isolateNamespaces": true`, `"networkPolicy": true`, `"globalNamespaces": []`,
		`"encryption": "allow"`, `"encryption": "wireguard"`, `"wireguardPort": 7`,
		`"allowForwarding": false`, `"logDrops": false`, `"serviceCIDRs": ["10.96.0.0/16"]`,
		`"tenants": [{"id": 1, "namespaces": ["a"]}]`, `"tenants": [{"id": 2, "namespaces": ["a"]}]`, `"tenants": [{"id": 1, "namespaces": ["b"]}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"]}]`, `"peers": [{"address": "192.0.2.3", "subnets": ["10.2.0.0/24"]}]`,
		`"peers": [{"address": "192.0.2.1", "subnets": ["10.128.0.0/23"]}]`,
	} {
		if other, ok := seen[with(keys)]; ok {
			t.Errorf("%s and %s have one fingerprint", keys, other)
		}
		seen[with(keys)] = keys
	}
	// Or the agent and every ADD would undo each other's repair.
	if with(`"cniVersion": "1.1.0", "runtimeConfig": {"bandwidth": {"egressRate": 1}}, "vxlanPort": 4789`) != with(`"type": "sluice-ovs"`) {
		t.Error("what a runtime adds to a call changes the fingerprint")
	}
}
