package ctl_test

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func heldHost(t *testing.T, workers string) *host {
	t.Helper()
	h := newHost(t, node.Options{})
	h.provide("puppet")
	h.write("10-held.conflist", heldNetwork)
	h.ctl(0, "install", "--workers", workers, "--set", "queueTimeout=10m", "--set", "delegateTimeout=10m")
	return h
}

func TestUpgradeWhile50AddsAreQueued(t *testing.T) {
	h := heldHost(t, "2")
	release := h.fillQueue(52)
	equal(t, "the waiting ADDs", 50, h.status(0).Waiting)

	upgrade := t.TempDir()
	for _, name := range []string{"sluice", "sluice-ovs", "sluicectl"} {
		program, err := os.ReadFile(filepath.Join(rig.BinDir(), name))
		h.must(errors.Join(err, os.WriteFile(filepath.Join(upgrade, name), append(program, "newer"...), 0o755)))
	}
	h.sluicectl = filepath.Join(upgrade, "sluicectl")
	h.wantCheck("plugins", "warning", "another build")
	contains(t, h.ctl(0, "install", "--workers", "4").stdout, "updated "+h.bin("sluice")+"\n", "updated "+h.conf(ourConfig))
	h.refuses([]string{"uninstall", "--purge"}, "52 calls under way")

	release()
	h.network().MustAdd("shop", "late")
	equal(t, "the records", 53, len(h.Records()))
}

func TestInstallsAtOnceTakeTurns(t *testing.T) {
	h := fixtureHost(t, "flannel")
	settings := []string{"workers=5", "queueTimeout=7s", "logMaxFiles=9", "deleteTimeout=11s"}
	errs := make([]error, len(settings))
	var installs sync.WaitGroup
	for i, setting := range settings {
		cmd := h.command("install", "--set", setting)
		installs.Go(func() { errs[i] = h.Do(cmd.Run) })
	}
	installs.Wait()
	h.must(errors.Join(errs...))
	contains(t, h.read(ourConfig), `"workers": 5`, `"queueTimeout": "7s"`, `"logMaxFiles": 9`, `"deleteTimeout": "11s"`)
}

func TestSettingsOutliveAChangedSource(t *testing.T) {
	h := fixtureHost(t, "flannel")
	h.ctl(0, "install", "--workers", "3", "--set", `maxClass={"trial-*": "besteffort"}`)
	h.edit("10-flannel.conflist", "overlay", "renamed")
	h.ctl(0, "install")
	contains(t, h.read(ourConfig), `"name": "renamed"`, `"workers": 3`, `"trial-*": "besteffort"`)

	h.unchanged(func() { contains(t, h.ctl(2, "install", "--set", "queueTimeout=soon").stderr, "queueTimeout", `"30s"`) })
	h.ctl(0, "install", "--set", "workers=null")
	if workers := h.status(0).Workers; workers < 16 {
		t.Errorf("there are %d workers, want the default", workers)
	}
}

func TestPodsOutliveUninstall(t *testing.T) {
	h := bridgeHost(t)
	pristine := h.snapshot(h.confDir, h.binDir)
	early := h.startPod("early")
	h.ctl(0, "install")
	h.delAsContainerd(early)
	forContainerd, forCRIO := h.startPod("containerd"), h.startPod("cri-o")
	h.refuses([]string{"uninstall", "--purge"}, "2 pods", "shop/containerd", "shop/cri-o")

	contains(t, h.ctl(0, "uninstall").stdout, "removed "+h.conf(ourConfig), "--purge")
	h.unchanged(func() { contains(t, h.ctl(0, "uninstall").stdout, "Nothing to change") })
	h.must(forContainerd.Ping(rig.Context(t), forCRIO.Addr(0)))
	late := h.startPod("late")

	h.delAsContainerd(forContainerd)
	h.refuses([]string{"uninstall", "--purge"}, "1 pod (shop/cri-o)")
	h.delAsCRIO(forCRIO)
	h.ctl(0, "uninstall", "--purge")
	equal(t, "the node's files", pristine, h.snapshot(h.confDir, h.binDir))

	leases, err := filepath.Glob(h.Path("/var/lib/cni/networks/br/10.*"))
	h.must(err)
	equal(t, "the addresses in use", []string{h.Path(fmt.Sprint("/var/lib/cni/networks/br/", late.Addr(0)))}, leases)
}

func TestUninstallWarnsOfALostSource(t *testing.T) {
	h := fixtureHost(t, "flannel")
	h.ctl(0, "install")
	h.must(os.Remove(h.conf("10-flannel.conflist")))
	contains(t, h.ctl(0, "uninstall").stderr, "10-flannel.conflist", "delete running pods")
}

func TestOurConfigDamagedByHand(t *testing.T) {
	h := fixtureHost(t, "flannel")
	before := h.snapshot(h.confDir)
	h.ctl(0, "install")
	h.edit(ourConfig, `"cniVersion": "0.3.1",`, `"cniVersion": "0.3.1"`)
	h.wantCheck("config", "failed", ourConfig+", line 3")
	h.refuses([]string{"install"}, ourConfig+", line 3")
	h.ctl(0, "uninstall")
	equal(t, "the folder", before, h.snapshot(h.confDir))
}

func TestInstallSaysWhatIsMissing(t *testing.T) {
	h := newHost(t, node.Options{})
	h.refuses([]string{"install"}, "no network config", "--conf-dir", "--ovs")

	h.write("10-held.conflist", heldNetwork)
	h.provide("puppet")
	program, err := os.ReadFile(h.sluicectl)
	alone := filepath.Join(t.TempDir(), "sluicectl")
	h.must(errors.Join(err, os.WriteFile(alone, program, 0o755)))
	whole := h.sluicectl
	h.sluicectl = alone
	h.refuses([]string{"install"}, "sluice-ovs", "in one folder")

	h.must(errors.Join(os.Remove(alone), os.Symlink(whole, alone)))
	h.edit("10-held.conflist", "}]}", `}, {"type": "absent"}]}`)
	contains(t, h.ctl(0, "install").stderr, `"absent" is not in`, "--bin-dir")
}
