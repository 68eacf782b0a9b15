package wrapper_test

import (
	"debug/elf"
	"debug/gosym"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// Each pod pays for the start-up of all that the plugins link.
func TestThePluginsLinkNothingHeavy(t *testing.T) {
	t.Parallel()
	for _, plugin := range []string{"sluice", "sluice-ovs"} {
		functions := linked(t, filepath.Join(rig.BinDir(), plugin))
		has := func(prefix string) bool {
			return slices.ContainsFunc(functions, func(f gosym.Func) bool { return strings.HasPrefix(f.Name, prefix) })
		}
		if !has("github.com/sluice-cni/sluice/pkg/internal/cni.") {
			t.Fatalf("the functions of %s cannot be read", plugin)
		}
		for _, heavy := range []string{"github.com/spf13/cobra", "github.com/prometheus/", "k8s.io/", "sigs.k8s.io/", "go.opentelemetry.io/", "net/http.", "regexp."} {
			if has(heavy) {
				t.Errorf("%s links %s; go mod why tells how", plugin, heavy)
			}
		}
	}
}

// linked reads the table that even a stripped Go program keeps for its stack traces.
func linked(t *testing.T, path string) []gosym.Func {
	t.Helper()
	program, err := elf.Open(path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = program.Close() }()
	data, err := program.Section(".gopclntab").Data()
	if err != nil {
		t.Fatal(err)
	}
	table, err := gosym.NewTable(nil, gosym.NewLineTable(data, program.Section(".text").Addr))
	if err != nil {
		t.Fatal(err)
	}
	return table.Funcs
}
