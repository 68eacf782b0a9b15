package pipeline_test

import (
	"flag"
	"fmt"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/node"
)

var update = flag.Bool("update", false, "rewrite testdata/flows.txt")

const (
	flat    = `{"subnets": ["10.128.0.0/23"]}`
	tenants = `{"subnets": ["10.128.0.0/23", "fd00:1::/64"], "clusterCIDRs": ["10.128.0.0/14", "fd00::/16"],
		"tenants": [{"id": 10, "namespaces": ["shop"]}, {"id": 20, "namespaces": ["bank"]}],
		"peers": [{"address": "192.0.2.2", "subnets": ["10.128.2.0/23", "fd00:2::/64"]}, {"address": "2001:db8::3", "subnets": ["10.128.4.0/23"]}]}`
)

// flowsOf returns a bridge's flows, with a pod from each namespace.
func flowsOf(t *testing.T, entry string, namespaces ...string) []of.Flow {
	t.Helper()
	c, err := ovsconfig.Parse([]byte(entry))
	if err != nil {
		t.Fatal(err)
	}
	var gateways []model.Gateway
	var addrs []netip.Addr
	for _, subnet := range c.Subnets {
		gateways, addrs = append(gateways, model.Gateway{Addr: subnet.Addr().Next(), Subnet: subnet}), append(addrs, subnet.Addr().Next())
	}
	flows := append(pipeline.Base(c, gateways), pipeline.Seal(0xfedcba9876543210))
	for i, p := range c.Peers {
		flows = append(flows, pipeline.Peer(fmt.Sprint("node-", i), p)...)
	}
	for slot, namespace := range namespaces {
		for i := range addrs {
			addrs[i] = addrs[i].Next()
		}
		flows = append(flows, pipeline.Pod{ID: uint64(slot + 1), Port: 32768 + slot, Tenant: c.TenantOf(namespace), Addrs: addrs}.Flows()...)
	}
	return flows
}

// load puts flows in a real switch, and returns them as ovs-ofctl reads them back.
func load(t *testing.T, flows []of.Flow) []string {
	t.Helper()
	n, err := node.Start(t.Context(), node.Options{OVS: true})
	if err != nil {
		t.Fatal(err)
	}
	defer n.Close()
	if _, err := n.Run(t.Context(), "ovs-vsctl", "add-br", "br0", "--", "set", "Bridge", "br0", "datapath_type=netdev", "fail_mode=secure"); err != nil {
		t.Fatal(err)
	}
	conn, err := of.Dial(t.Context(), n.Path("/run/openvswitch/br0.mgmt"))
	if err != nil {
		t.Fatal(err)
	}
	defer conn.Close()
	for _, f := range flows {
		if _, err := conn.Exchange(of.Add(f)); err != nil {
			t.Fatalf("%+v: %v", f, err)
		}
	}
	dump, err := n.Run(t.Context(), "ovs-ofctl", "-OOpenFlow14", "--no-stats", "--no-names", "dump-flows", "br0")
	if err != nil {
		t.Fatal(err)
	}
	return slices.Sorted(strings.Lines(dump))
}

// Nodes take up changed flows only if Revision changes with them.
func TestFlowsOfThisRevision(t *testing.T) {
	const golden = "testdata/flows.txt"
	got := fmt.Sprintf("revision %d\n\nflat:\n%s\nwith tenants and peers:\n%s", pipeline.Revision,
		strings.Join(load(t, flowsOf(t, flat, "shop")), ""), strings.Join(load(t, flowsOf(t, tenants, "shop")), ""))
	if *update {
		if err := os.WriteFile(golden, []byte(got), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	want, err := os.ReadFile(golden)
	if err != nil {
		t.Fatal(err)
	}
	if diff := cmp.Diff(strings.Split(string(want), "\n"), strings.Split(got, "\n")); diff != "" {
		t.Errorf("the flows changed; raise Revision, then run this test with -update (-was +now):\n%s", diff)
	}
}

// A flow replaces one with the same table, priority and match. Deleting either
// owner would then take the other's, and repair would never find its count.
func TestNoFlowReplacesAnother(t *testing.T) {
	flows := flowsOf(t, tenants, "shop", "shop", "bank", "default", "unlisted")
	if loaded := load(t, flows); len(loaded) != len(flows) {
		t.Errorf("the switch kept %d of %d flows", len(loaded), len(flows))
	}
}

func TestEveryBridgeHasTheEssentialFlows(t *testing.T) {
	for _, entry := range []string{flat, tenants, `{"ipam": {"type": "host-local"}, "vxlanPort": 8472}`} {
		have := map[of.Entry]int{}
		for _, f := range flowsOf(t, entry) {
			have[of.Entry{Cookie: f.Cookie, Table: f.Table, Priority: f.Priority}]++
		}
		for _, f := range pipeline.Essential() {
			place := of.Entry{Cookie: f.Cookie, Table: f.Table, Priority: f.Priority}
			if have[place]--; have[place] < 0 {
				t.Errorf("%s lacks a flow at %+v", entry, place)
			}
		}
	}
}

// DEL finds the flows of an older release by their cookies, and running pods
// have these MAC addresses for themselves and their gateway.
func TestVersion1Names(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.128.1.2"), netip.MustParseAddr("fd00:1::a:102")
	got := []string{
		fmt.Sprintf("%#x", pipeline.PodCookie(0x6e2eca378b793a)), fmt.Sprintf("%#x", pipeline.PeerCookie("node-b")),
		fmt.Sprintf("%#x", pipeline.Seal(0xfedcba9876543210).Cookie), fmt.Sprintf("%#x", pipeline.Essential()[0].Cookie),
		model.MAC([]netip.Addr{v4, v6}).String(), model.MAC([]netip.Addr{v6}).String(), model.GatewayMAC.String(),
	}
	want := []string{
		"0x116e2eca378b793a", "0x12d1241755db3a3c",
		"0x13dcba9876543210", "0x1000000000000000",
		"0a:5c:0a:80:01:02", "0a:5c:00:0a:01:02", "06:5c:00:00:00:01",
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
