package network

import (
	"fmt"
	"testing"

	"github.com/google/go-cmp/cmp"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

func network(t *testing.T, entry string) *Network {
	t.Helper()
	c, err := ovsconfig.Parse([]byte(entry))
	if err != nil {
		t.Fatal(err)
	}
	return New("pods", c, nil)
}

// Version 1 of what is in OVSDB. A later release finds the rows of running pods
// by these, with no search.
func TestVersion1Rows(t *testing.T) {
	n := network(t, `{"subnets": ["10.128.0.0/23"]}`)
	id, pod := model.IDOf("sluice0", "4f1c", "eth0"), model.Pod{Slot: 1, Addresses: n.addressesOf(1)}
	got := []string{string(uuid("Bridge", "sluice0")), string(n.noQoS()), n.tunnelName(), networkKey, fmt.Sprint(n.wiring(id, pod).Port)}
	for _, op := range n.insertPod(id, pod) {
		got = append(got, string(op))
	}
	want := []string{
		"94890ea6-49fd-978a-7465-f652be4986e6", "5a72e052-2ca5-bc25-4c4c-44f90fec1229", "slcx980797c6", "sluice-v1-network", "32769",
		`{"op":"insert","table":"Interface","uuid":"d6ff228c-c590-9971-43cd-62dae4558cfe","row":{"name":"slcvrhep8romu9q","ofport_request":32769}}`,
		`{"op":"insert","table":"Port","uuid":"da32f080-4cc0-5c58-6edc-bd0af3c382f5","row":{` +
			fmt.Sprintf(`"external_ids":["map",[["sluice-v1-bridge","sluice0"],["sluice-v1-pod",%q]]],`, state.Encode(id, pod)) +
			`"interfaces":["uuid","d6ff228c-c590-9971-43cd-62dae4558cfe"],"name":"slcvrhep8romu9q","qos":["uuid","5a72e052-2ca5-bc25-4c4c-44f90fec1229"]}}`,
		`{"op":"mutate","table":"Bridge","where":[["name","==","sluice0"]],"mutations":[["ports","insert",["uuid","da32f080-4cc0-5c58-6edc-bd0af3c382f5"]]]}`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}

// A setting that the fingerprint missed would never reach a bridge that is already set up.
func TestFingerprintFollowsWhatRepairActsOn(t *testing.T) {
	with := func(keys string) uint64 { return network(t, `{"subnets": ["10.128.0.0/23"], `+keys+`}`).fingerprint }
	seen := map[uint64]string{}
	for _, keys := range []string{
		`"type": "sluice-ovs"`, `"subnets": ["10.128.0.0/22"]`, `"subnets": null, "ipam": {"type": "host-local"}`, `"clusterCIDRs": ["10.128.0.0/14"]`,
		`"datapath": "netdev"`, `"mtu": 1400`, `"masquerade": false`, `"vxlanPort": 8472`, `"globalNamespaces": []`,
		`"tenants": [{"id": 1, "namespaces": ["a"]}]`, `"tenants": [{"id": 2, "namespaces": ["a"]}]`, `"tenants": [{"id": 1, "namespaces": ["b"]}]`,
		`"peers": [{"address": "192.0.2.2", "subnets": ["10.2.0.0/24"]}]`, `"peers": [{"address": "192.0.2.3", "subnets": ["10.2.0.0/24"]}]`,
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
