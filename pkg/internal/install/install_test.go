package install

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

const bridged = `{"cniVersion": "1.0.0", "name": "net", "plugins": [{"type": "bridge"}]}`

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func newNode(t *testing.T, configs map[string]string) Options {
	t.Helper()
	o := Options{SourceDir: t.TempDir(), ConfDir: t.TempDir(), BinDir: filepath.Join(t.TempDir(), "new") + ":" + t.TempDir()}
	for _, name := range []string{"bridge", "ptp", "cilium-cni"} {
		must(t, os.WriteFile(filepath.Join(filepath.SplitList(o.BinDir)[1], name), []byte("#!/bin/sh\nexit 1"), 0o755))
	}
	for _, name := range Plugins() {
		must(t, os.WriteFile(filepath.Join(o.SourceDir, name), []byte(name), 0o755))
	}
	for name, text := range configs {
		path := filepath.Join(o.ConfDir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)))
	}
	return o
}

func wrap(t *testing.T, o Options) (changes []string, config *conflist.List) {
	t.Helper()
	r, err := Wrap(t.Context(), o)
	must(t, err)
	for _, c := range r.Changes {
		changes = append(changes, string(c.Action)+" "+filepath.Base(c.Path))
	}
	config, err = conflist.Load(r.Config)
	must(t, err)
	return changes, config
}

func TestErrorsThatCallersWaitOut(t *testing.T) {
	for want, configs := range map[error]map[string]string{
		ErrNoSource:        {"00-multus.conf": `{"type": "multus"}`},
		ErrIncomplete:      {"10-a.conflist": bridged[:20], "20-b.conflist": bridged},
		ErrCiliumExclusive: {"05-c.conflist": strings.Replace(bridged, "bridge", "cilium-cni", 1), "10-a.conflist.cilium_bak": bridged},
	} {
		o := newNode(t, configs)
		if r, err := Wrap(t.Context(), o); !errors.Is(err, want) || len(r.Changes) > 0 {
			t.Errorf("got %v and %v, want %q and no change", err, r.Changes, want)
		}
	}
	keys := json.RawMessage(`{"subnets": ["10.1.0.0/24"], "ovsRunDir": "` + t.TempDir() + `"}`)
	if _, err := OVS(t.Context(), newNode(t, nil), Network{Keys: keys}); !errors.Is(err, ErrOVSUnavailable) {
		t.Errorf("with no Open vSwitch: got %v", err)
	}
}

func TestOrderOfChanges(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged})
	expect := func(want ...string) {
		t.Helper()
		got, _ := wrap(t, o)
		if diff := cmp.Diff(want, got); diff != "" {
			t.Error(diff)
		}
	}
	expect("create sluice-ovs", "create sluice", "create 00-sluice.conflist")
	expect()
	must(t, os.Chmod(filepath.Join(o.ConfDir, "10-a.conflist"), 0o600))
	expect("update 00-sluice.conflist")
	must(t, os.WriteFile(filepath.Join(o.ConfDir, "00-a.conflist"), []byte(bridged), 0o644))
	expect("create 00-a-sluice.conflist", "remove 00-sluice.conflist")
}

func TestPluginThatLeavesDuringAnInstallIsNotPutBack(t *testing.T) {
	for name, source := range map[string]string{"in the same file": "10-a.conflist", "under a new name": "00-a.conflist"} {
		t.Run(name, func(t *testing.T) {
			o := newNode(t, map[string]string{"10-a.conflist": bridged})
			_, ours := wrap(t, o)
			without, err := os.ReadFile(ours.Path)
			must(t, err)
			end := bytes.LastIndexByte(without, ']')
			must(t, os.WriteFile(ours.Path, slices.Concat(without[:end], []byte(`, {"type": "mesh"}`), without[end:]), 0o644))
			must(t, os.WriteFile(filepath.Join(o.ConfDir, source), []byte(strings.Replace(bridged, "1.0.0", "0.4.0", 1)), 0o644))

			// The program to install is a pipe, which holds the install while the mesh takes its plugin out.
			slow := o
			slow.SourceDir = newNode(t, nil).SourceDir
			pipe := filepath.Join(slow.SourceDir, "sluice")
			must(t, errors.Join(os.Remove(pipe), unix.Mkfifo(pipe, 0o600)))
			left := make(chan error, 1)
			go func() {
				f, err := os.OpenFile(pipe, os.O_WRONLY, 0)
				left <- errors.Join(err, os.WriteFile(ours.Path, without, 0o644), f.Close())
			}()
			if _, err := Wrap(t.Context(), slow); !errors.Is(err, ErrChanged) {
				t.Errorf("got %v, want %q", err, ErrChanged)
			}
			must(t, <-left)
			if _, after := wrap(t, o); after.Has("mesh") {
				t.Error("the mesh's plugin is back")
			}
		})
	}
}

func TestOurNameSortsBetweenMultusAndTheSource(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	name := func() string {
		parts := []string{"0", "00", "-", "!", ".", " ", "_", "m", "sluice", "z", "~", "é"}
		var b strings.Builder
		for range random.IntN(4) {
			b.WriteString(parts[random.IntN(len(parts))])
		}
		return b.String() + ".conflist"
	}
	for range 300 {
		source, multus := name(), "00-multus.conf"
		if random.IntN(2) == 0 {
			multus = "05-multus.conf"
		}
		o := newNode(t, map[string]string{source: bridged, multus: `{"type": "multus"}`})
		o.DryRun = true
		r, err := Wrap(t.Context(), o)
		must(t, err)
		if ours := filepath.Base(r.Config); ours >= source || (multus < source) != (multus < ours) {
			t.Errorf("with %q and %q, ours is %q", multus, source, ours)
		}
	}
}

func TestSettingsReplaceUnlessKept(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged})
	for _, tc := range []struct {
		settings       string
		keep           bool
		workers, files int
	}{
		{`{"workers": 3, "logMaxFiles": 8}`, false, 3, 8},
		{`{"workers": 4}`, true, 4, 8},
		{`{"workers": 5, "type": "other", "delegates": []}`, false, 5, 3},
	} {
		o.Settings, o.KeepSettings = json.RawMessage(tc.settings), tc.keep
		_, list := wrap(t, o)
		config, err := list.Wrapper()
		must(t, err)
		if config.Workers != tc.workers || config.LogMaxFiles != tc.files || config.Delegates[0].Type != "bridge" {
			t.Errorf("%+v: got %+v", tc, config)
		}
	}
}

func TestDropInsAloneKeepTheirSecrecy(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": `{"cniVersion": "1.0.0", "name": "net"}`, "net/a.conf": `{"type": "ptp"}`})
	must(t, os.Chmod(filepath.Join(o.ConfDir, "net/a.conf"), 0o600))
	if _, list := wrap(t, o); list.Mode != 0o600 || len(list.Chain()) != 1 || list.Chain()[0].Type != "ptp" {
		t.Errorf("got %+v", list)
	}
}

func TestNewerFormatIsOnlyRemoved(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged, "00-sluice.conflist": `{"sluiceInstall": {"v": 2, "source": "a"},` + bridged[1:]})
	if _, err := Wrap(t.Context(), o); err == nil || !strings.Contains(err.Error(), "newer Sluice") {
		t.Errorf("got %v", err)
	}
	if r, err := Uninstall(t.Context(), o, Removal{CacheDir: t.TempDir()}); err != nil || len(r.Changes) != 1 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestPurgeSeesMultusCache(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged})
	o.Settings = json.RawMessage(`{"runDir": "` + t.TempDir() + `"}`)
	wrap(t, o)
	cache := t.TempDir()
	entry, err := json.Marshal(struct {
		Kind, ContainerID, IfName, NetworkName string
		Config                                 []byte
	}{"cniCacheV1", "4f1c", "eth0", "net", []byte(`{"plugins": [{"type": "sluice"}]}`)})
	results := filepath.Join(cache, "multus", "results")
	must(t, errors.Join(err, os.MkdirAll(results, 0o700), os.WriteFile(filepath.Join(results, "net-4f1c-eth0"), entry, 0o600)))
	if _, err := Uninstall(t.Context(), o, Removal{Purge: true, CacheDir: cache}); !errors.Is(err, ErrInUse) || !strings.Contains(err.Error(), "4f1c") {
		t.Errorf("got %v", err)
	}
}

func TestCancelledWhileAnotherHoldsTheFolder(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged})
	unlock, err := lock(t.Context(), o.ConfDir)
	must(t, err)
	defer unlock()
	ctx, cancel := context.WithCancel(t.Context())
	go cancel()
	if r, err := Wrap(ctx, o); !errors.Is(err, context.Canceled) || len(r.Changes) > 0 {
		t.Errorf("got %+v, %v", r, err)
	}
}

func TestUnreadableConfigIsNotTakenForAbsent(t *testing.T) {
	o := newNode(t, map[string]string{"10-a.conflist": bridged})
	_, config := wrap(t, o)
	must(t, errors.Join(os.Chmod(config.Path, 0), os.Chmod(o.ConfDir, 0o755), os.Chmod(filepath.Dir(o.ConfDir), 0o755)))
	done := make(chan error)
	go func() {
		// Root can read anything, so this thread, which ends with the goroutine, gives that up.
		runtime.LockOSThread()
		_ = unix.Setfsuid(65534)
		_, err := Uninstall(t.Context(), o, Removal{CacheDir: o.ConfDir})
		done <- err
	}()
	if err := <-done; !errors.Is(err, os.ErrPermission) || !strings.Contains(err.Error(), config.Path) {
		t.Errorf("got %v", err)
	}
}
