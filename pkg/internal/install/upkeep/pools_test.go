package upkeep

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

func (f fixture) withFile(text string) string {
	path := filepath.Join(f.t.TempDir(), "settings.json")
	f.must(os.WriteFile(path, []byte(text), 0o644))
	return path
}

func TestPoolsFollowTheNodesLabels(t *testing.T) {
	f := newFixture(t)
	f.write("10-pods.conflist", network("bridge"))
	f.SettingsFile = f.withFile(`{"workers": 1, "pace": "off"}`)
	f.PoolsFile = f.withFile("\ufeff" + `{"b": {"nodeSelector": {"size": "big", "disk": "ssd"}, "settings": {"workers": 3, "pace": null}},
		"a": {"nodeSelector": {"size": "big"}, "settings": {"workers": 2}}}`)
	errDown := errors.New("the API server is down")
	down := func(context.Context) (map[string]string, error) { return nil, errDown }
	f.Labels = down
	f.sync(errDown, "")

	for _, step := range []struct {
		labels  map[string]string // nil while the API server is down
		workers int
		paced   bool
	}{
		{map[string]string{"disk": "ssd"}, 1, false},
		{map[string]string{"size": "big"}, 2, false},
		{map[string]string{"size": "big", "disk": "ssd"}, 3, true},
		{nil, 3, true},
	} {
		if f.Labels = down; step.labels != nil {
			f.Labels = func(context.Context) (map[string]string, error) { return step.labels, nil }
		}
		f.sync(nil, "bridge")
		list, err := conflist.Load(f.path(ours))
		f.must(err)
		if c, err := list.Wrapper(); err != nil || c.Workers != step.workers || c.Pace != step.paced {
			t.Errorf("with %v the config is %+v, %v", step.labels, c, err)
		}
	}
}

// A pool that this node is not in is checked too, so that a rollout stops at its first node.
func TestWrongPoolsAreRefusedByName(t *testing.T) {
	for pool, want := range map[string]string{
		`{"settings": {}}`: `no "nodeSelector"`,
		`{"nodeSelector": {"a": "b"}, "setings": {}}`:                                     `"setings"`,
		`{"nodeSelector": {"a": "b"}, "settings": {"tenants": []}}`:                       `"tenants" is the OVS network's`,
		`{"nodeSelector": {"a": true}}`:                                                   "nodeSelector",
		`{"nodeSelector": {"a": "b"}, "ovs": {"settings": {"isolateNamespaces": false}}}`: `"isolateNamespaces" must be the same on every node`,
	} {
		f := newFixture(t)
		f.write("10-pods.conflist", network("bridge"))
		f.PoolsFile = f.withFile(`{"gpu": ` + pool + `}`)
		f.Labels = func(context.Context) (map[string]string, error) { return map[string]string{}, nil }
		if err := f.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), `pool "gpu"`) {
			t.Errorf("%s: %v", pool, err)
		}
		f.wraps("")
	}
}
