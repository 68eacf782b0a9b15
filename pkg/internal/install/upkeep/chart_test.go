package upkeep

import (
	"encoding/json"
	"maps"
	"os"
	"slices"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

func TestTheChartsSchemaHasEveryKey(t *testing.T) {
	f := newFixture(t)
	text, err := os.ReadFile("../../../../deploy/helm/sluice/values.schema.json")
	f.must(err)
	var schema struct {
		Definitions map[string]struct{ Properties map[string]json.RawMessage }
	}
	f.must(json.Unmarshal(text, &schema))
	ovs := slices.DeleteFunc(configkey.OVS.Names(), func(name string) bool { return name == "subnets" || name == "ipam" })
	for name, keys := range map[string][]string{"settings": metaconfig.Settings.Names(), "ovsSettings": append(ovs, "dns", "capabilities"), "poolOVSSettings": poolKeys} {
		if diff := cmp.Diff(slices.Sorted(slices.Values(keys)), slices.Sorted(maps.Keys(schema.Definitions[name].Properties))); diff != "" {
			t.Errorf("%s (-the code +the schema):\n%s", name, diff)
		}
	}
}
