package ctl_test

import (
	"bufio"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

type status struct {
	Healthy                   bool
	Checks                    []struct{ Name, State, Detail string }
	Subnets                   []subnet
	Workers, Running, Waiting int
	Calls                     []struct {
		Command, State, PodName string
		StateMs, TotalMs        int64
	}
}

type subnet struct {
	Subnet     string
	Used, Size int
}

func (h *host) status(exit int) status {
	h.t.Helper()
	s := decode[status](h.t, h.ctl(exit, "status", "--json").stdout)
	equal(h.t, "healthy", exit == 0, s.Healthy)
	return s
}

// wantCheck expects one check's state and words, and the exit status that goes with it.
func (h *host) wantCheck(name, state string, words ...string) {
	h.t.Helper()
	exit := map[string]int{"failed": 1}[state]
	checks := h.status(exit).Checks
	for _, c := range checks {
		if c.Name == name && c.State == state {
			contains(h.t, c.Detail, words...)
			contains(h.t, h.ctl(exit, "status").stdout, c.Detail)
			return
		}
	}
	h.t.Errorf("the check %q is not %s: %+v", name, state, checks)
}

func TestStatusFindsEachFault(t *testing.T) {
	const source = "10-flannel.conflist"
	other := func(name string) func(*host) {
		return func(h *host) { h.write(name, `{"cniVersion": "1.0.0", "name": "other", "type": "ptp"}`) }
	}
	for _, tc := range []struct {
		name         string
		fault        func(*host)
		check, words string
		installFixes bool
	}{
		{"uninstalled", func(h *host) { h.ctl(0, "uninstall") }, "config", "not installed", true},
		{"another sorts first", other("00-a.conf"), "config", "00-a.conf sorts before it", true},
		{"behind a broken file", func(h *host) { h.write("00-a.conf", "{") }, "config", "00-a.conf, line 1", false},
		{"capability dropped", func(h *host) { h.edit(ourConfig, `"portMappings"`, `"dns"`) }, "config", "portMappings", true},
		{"bad setting", func(h *host) { h.edit(ourConfig, `"delegates"`, `"workers": 0, "delegates"`) }, "config", "workers", false},
		{"source gone", func(h *host) { h.must(errors.Join(os.Remove(h.conf(source)), os.Remove(h.conf("99-loopback.conf")))) }, "source", "is gone", false},
		{"source half-written", func(h *host) { h.write(source, "{") }, "source", "half-written", false},
		{"a new plugin of the source gone", func(h *host) { h.setPlugin(source, "absent", true) }, "plugins", "lacks absent", false},
		{"Multus behind ours", func(h *host) { h.write("05-multus.conf", `{"cniVersion": "1.0.0", "name": "m", "type": "multus"}`) }, "config", "Multus", false},
		{"our plugin gone", func(h *host) { h.must(os.Remove(h.bin("sluice"))) }, "plugins", "lacks sluice", true},
		{"our plugin not executable", func(h *host) { h.must(os.Chmod(h.bin("sluice"), 0o644)) }, "plugins", "lacks sluice", true},
		{"delegate gone", func(h *host) { h.must(os.Remove(h.bin("portmap"))) }, "plugins", "lacks portmap", false},
	} {
		t.Run(tc.name, func(t *testing.T) {
			h := fixtureHost(t, "flannel")
			h.ctl(0, "install")
			h.wantCheck(tc.check, "ok")
			tc.fault(h)
			h.unchanged(func() { h.wantCheck(tc.check, "failed", tc.words) })
			if tc.installFixes {
				h.ctl(0, "install")
				h.wantCheck(tc.check, "ok")
			}
		})
	}
}

func TestStatusShowsTheQueueAndLeavesItAlone(t *testing.T) {
	const pods = 8
	h := heldHost(t, "1")
	h.status(0)
	if _, err := os.Stat(h.Path("/run/sluice")); err == nil {
		t.Error("status made the run folder")
	}
	release := h.fillQueue(pods)
	s := h.status(0)
	equal(t, "workers, running and waiting", []int{1, 1, pods - 1}, []int{s.Workers, s.Running, s.Waiting})
	var names []string
	for i, c := range s.Calls {
		names = append(names, fmt.Sprint("web-", i))
		equal(t, "the call", []string{"ADD", names[i], []string{"running", "queued"}[min(i, 1)]}, []string{c.Command, c.PodName, c.State})
		if c.TotalMs < c.StateMs || i > 0 && c.TotalMs > s.Calls[i-1].TotalMs {
			t.Errorf("call %d has impossible times: %+v", i, s.Calls)
		}
	}
	if s.Calls[0].StateMs == 0 {
		t.Error("the running call shows no time")
	}
	contains(t, h.ctl(0, "status").stdout, "1 running, 7 waiting", "queued", "shop/web-7")

	watch := h.command("status", "--watch", "--json")
	pipe, err := watch.StdoutPipe()
	h.must(err)
	h.must(h.Do(watch.Start))
	lines := bufio.NewScanner(pipe)
	next := func() status {
		if !lines.Scan() {
			t.Fatalf("the watch ended: %v", lines.Err())
		}
		return decode[status](t, lines.Text())
	}
	equal(t, "the watch's first count", pods-1, next().Waiting)
	release()
	for len(next().Calls) > 0 {
		t.Log("the watch still shows calls")
	}
	h.must(watch.Process.Signal(os.Interrupt))
	h.must(watch.Wait())

	var order []string
	for _, r := range h.Records() {
		equal(t, "the outcome", timing.OK, r.Outcome)
		order = append(order, r.PodName)
	}
	equal(t, "the first pod", "web-0", order[0])
	slices.Sort(order)
	equal(t, "the pods that were added", names, order)
}

func TestStatusNeedsNoWriteAccess(t *testing.T) {
	h := heldHost(t, "1")
	release := h.fillQueue(3)
	// In a mount namespace of its own, where the queue's folder is read-only.
	cmd := h.command("status")
	out := h.Must("unshare", append([]string{"--mount", "sh", "-ec", `mount -o bind,ro /run/sluice /run/sluice; exec "$@"`, "sh"}, cmd.Args...)...)
	contains(t, out, "1 running, 2 waiting")
	release()
}

func TestStatusFailsWhileTheAgentIsNotReady(t *testing.T) {
	h := fixtureHost(t, "flannel")
	h.ctl(0, "install")
	settings := filepath.Join(t.TempDir(), "sluice.json")
	h.must(os.WriteFile(settings, []byte(`{"workers": 0}`), 0o644))
	stop := h.startAgent(rig.BinDir(), "--settings", settings)
	h.awaitAgent(`"workers"`)
	h.wantCheck("agent", "failed", "not ready", `"workers"`)

	stop()
	h.status(0)
}
