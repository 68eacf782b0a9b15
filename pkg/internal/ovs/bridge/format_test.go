package bridge

import (
	"testing"

	"github.com/google/go-cmp/cmp"
)

// Version 1 of what is in OVSDB. A later release finds the rows of running pods
// by these, with no search.
func TestVersion1Rows(t *testing.T) {
	c := NewClient(t.Context(), "/run/openvswitch", "sluice0")
	got := []string{string(uuid("Bridge", "sluice0")), string(c.noQoS()), TunnelName("sluice0"), networkKey, configKey}
	for _, op := range c.insertPort(Port{Name: "slcvrhep8romu9q", Requested: 32769, NoQoS: true, Bridge: "sluice0", Record: "RECORD"}) {
		got = append(got, string(op))
	}
	want := []string{
		"94890ea6-49fd-978a-7465-f652be4986e6", "5a72e052-2ca5-bc25-4c4c-44f90fec1229", "slcx980797c6", "sluice-v1-network", "sluice-v1-config",
		`{"op":"insert","table":"Interface","uuid":"d6ff228c-c590-9971-43cd-62dae4558cfe","row":{"name":"slcvrhep8romu9q","ofport_request":32769}}`,
		`{"op":"insert","table":"Port","uuid":"da32f080-4cc0-5c58-6edc-bd0af3c382f5","row":{` +
			`"external_ids":["map",[["sluice-v1-bridge","sluice0"],["sluice-v1-pod","RECORD"]]],` +
			`"interfaces":["uuid","d6ff228c-c590-9971-43cd-62dae4558cfe"],"name":"slcvrhep8romu9q","qos":["uuid","5a72e052-2ca5-bc25-4c4c-44f90fec1229"]}}`,
		`{"op":"mutate","table":"Bridge","where":[["name","==","sluice0"]],"mutations":[["ports","insert",["uuid","da32f080-4cc0-5c58-6edc-bd0af3c382f5"]]]}`,
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
