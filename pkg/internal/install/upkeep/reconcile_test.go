package upkeep

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

const ours = "00-sluice.conflist"

type fixture struct {
	*Reconciler
	t *testing.T
}

func newFixture(t *testing.T) fixture {
	f := fixture{t: t, Reconciler: &Reconciler{
		Options: install.Options{SourceDir: t.TempDir(), ConfDir: t.TempDir(), BinDir: t.TempDir()},
		Log:     slog.New(slog.DiscardHandler),
	}}
	for _, name := range install.Plugins() {
		f.must(os.WriteFile(filepath.Join(f.Options.SourceDir, name), []byte(name), 0o755))
	}
	return f
}

func (f fixture) must(err error) {
	f.t.Helper()
	if err != nil {
		f.t.Fatal(err)
	}
}

func (f fixture) path(name string) string { return filepath.Join(f.Options.ConfDir, name) }

// write also gives the node a config's first plugin, unless that is named "gone".
func (f fixture) write(name, text string) {
	var list struct{ Plugins []struct{ Type string } }
	if json.Unmarshal([]byte(text), &list) == nil && len(list.Plugins) > 0 && !slices.Contains([]string{"gone", "sluice"}, list.Plugins[0].Type) {
		const speaks = `{"cniVersion": "1.0.0", "supportedVersions": ["1.0.0"]}`
		f.must(os.WriteFile(filepath.Join(f.Options.BinDir, list.Plugins[0].Type), []byte("#!/bin/sh\necho '"+speaks+"'"), 0o755))
	}
	f.must(os.WriteFile(f.path(name), []byte(text), 0o644))
}

func network(plugin string) string {
	return fmt.Sprintf(`{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": %q}]}`, plugin)
}

// sync checks Sync's error, and which plugin the config in force then wraps.
func (f fixture) sync(wantErr error, want string) {
	f.t.Helper()
	if err := f.Sync(f.t.Context()); !errors.Is(err, wantErr) {
		f.t.Fatalf("Sync: %v, want %v", err, wantErr)
	}
	f.wraps(want)
}

func (f fixture) wraps(want string) {
	f.t.Helper()
	folder, err := conflist.Read(f.Options.ConfDir)
	f.must(err)
	got := ""
	if picked := folder.Picked(); picked != nil && picked.Ours && picked.Err == nil {
		got = picked.List.Chain()[0].Type
	}
	if got != want {
		f.t.Fatalf("the config in force wraps %q, want %q", got, want)
	}
}

func TestFollowsTheWrappedConfig(t *testing.T) {
	f := newFixture(t)
	f.sync(install.ErrNoSource, "")
	for i := range 10 { // however often it changes or comes and goes, that is no cause to back off
		f.write("10-net.conflist", network("first"))
		f.sync(nil, "first")
		f.write("10-net.conflist", network("second")[:30])
		f.sync(install.ErrIncomplete, "first")
		f.write("10-net.conflist", network(fmt.Sprint("second", i)))
		f.sync(nil, fmt.Sprint("second", i))
		f.must(os.Remove(f.path("10-net.conflist")))
		f.sync(install.ErrNoSource, "")
	}
}

func TestNeverLeavesAStaleCopy(t *testing.T) {
	f := newFixture(t)
	f.SettingsFile = f.path("settings")
	f.write("settings", `{"workers": 3}`)
	f.write("10-net.conflist", network("first"))
	f.sync(nil, "first")

	f.write("settings", `{"workers": "many"}`)
	if err := f.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), "workers") {
		t.Fatalf("bad settings gave %v, want an error that names the key", err)
	}
	f.wraps("first")
	f.write("10-net.conflist", network("second"))
	if f.Sync(t.Context()) == nil {
		t.Fatal("bad settings gave no error")
	}
	f.wraps("")
}

func TestBacksOffWhenItsConfigKeepsBeingRemoved(t *testing.T) {
	for name, attack := range map[string]func(f fixture, round int){
		"removed":     func(f fixture, _ int) { f.must(os.Remove(f.path(ours))) },
		"overwritten": func(f fixture, _ int) { f.write(ours, `{"sluiceInstall": {"v": 1, "source": "x"}, `+network("x")[1:]) },
		"preceded":    func(f fixture, round int) { f.write(fmt.Sprintf("00-%d.conflist", 9-round), network("net")) },
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				f := newFixture(t)
				f.write("10-net.conflist", network("net"))
				f.sync(nil, "net")
				for round, wait := range []time.Duration{0, 0, time.Minute, 2 * time.Minute, 4 * time.Minute} {
					attack(f, round)
					for range wait / (30 * time.Second) {
						if err := f.Sync(t.Context()); !errors.Is(err, ErrBackingOff) {
							t.Fatalf("after loss %d: %v, want to back off for %v", round+1, err, wait)
						}
						time.Sleep(30 * time.Second)
					}
					f.sync(nil, "net")
				}
				time.Sleep(resetAfter)
				attack(f, 5)
				f.sync(nil, "net")
			})
		})
	}
}

func TestGivesWayToCilium(t *testing.T) {
	f := newFixture(t)
	f.write("05-cilium.conflist", network("cilium-cni"))
	f.sync(nil, "cilium-cni")
	f.must(os.Rename(f.path(ours), f.path(ours+conflist.CiliumSuffix)))
	f.sync(ErrBackingOff, "")
}

func TestUnwrapLeavesThePluginsAndAnOVSNetwork(t *testing.T) {
	f := newFixture(t)
	f.write("10-net.conflist", network("net"))
	f.sync(nil, "net")
	f.must(f.Unwrap(t.Context()))
	f.wraps("")
	if install.FindPlugin(f.Options.BinDir, "sluice") == "" {
		t.Error("the plugin is gone")
	}

	f.write(ours, `{"cniVersion": "1.0.0", "name": "pods", "sluiceInstall": {"v": 1},
		"plugins": [{"type": "sluice", "delegates": [{"type": "sluice-ovs", "subnets": ["10.128.0.0/24"]}]}]}`)
	f.must(f.Unwrap(t.Context()))
	f.wraps("sluice-ovs")
}

func TestOVSNetworkWaitsForItsSubnets(t *testing.T) {
	f := newFixture(t)
	waiting := errors.New("no subnet yet")
	f.Subnets = func() ([]netip.Prefix, error) { return nil, waiting }
	f.sync(waiting, "")

	f.OVSFile = f.path("settings")
	for key, value := range map[string]string{`"subnets"`: `["10.128.0.0/24"]`, `"ipam"`: `{"type": "host-local"}`} {
		f.write("settings", "{"+key+": "+value+"}")
		if err := f.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), key) {
			t.Errorf("%s for every node gave %v, want an error that names the key", key, err)
		}
	}
}

func TestUnwrapsALeftoverOnceTheRealNetworkIsThere(t *testing.T) {
	f := newFixture(t)
	f.write("05-old.conflist", network("old"))
	f.sync(nil, "old")
	f.must(os.Remove(filepath.Join(f.Options.BinDir, "old")))
	f.write("10-new.conflist", network("new"))
	f.sync(install.ErrRuntime, "")
	f.must(os.Remove(f.path("05-old.conflist")))
	f.sync(nil, "new")
}
