// Package bench_test runs sluicectl bench at a small size. It checks what is
// counted, never how fast it was.
package bench_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/timing"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

type spread struct{ Median, Min, Max float64 }

type figures struct {
	PodsPerSecond, FirstMs, MedianMs, LastMs, CPUMs spread
	Failures                                        int
	FirstError                                      string
}

type arm struct {
	Name     string
	Traffic  bool
	Add, Del figures
	ReadyMs  []float64
	Phases   []struct {
		Name  string
		Count int
	}
	Log string
}

type result struct {
	Arms    []arm
	LeftOut []struct{ Arm, Why string }
}

func bench(t *testing.T, args ...string) (stdout, stderr string, status int) {
	t.Helper()
	var out, errOut bytes.Buffer
	cmd := exec.CommandContext(t.Context(), filepath.Join(rig.BinDir(), "sluicectl"), slices.Concat([]string{"bench"}, args, []string{"--cni-path", rig.ToolDir()})...)
	cmd.Stdout, cmd.Stderr = &out, &errOut
	if err := cmd.Run(); cmd.ProcessState == nil {
		t.Fatal(err)
	}
	return out.String(), errOut.String(), cmd.ProcessState.ExitCode()
}

func benchJSON(t *testing.T, wantStatus int, args ...string) result {
	t.Helper()
	stdout, stderr, status := bench(t, append(args, "--json")...)
	var r result
	if err := json.Unmarshal([]byte(stdout), &r); err != nil || status != wantStatus {
		t.Fatalf("exit status %d, want %d; %v\n%s%s", status, wantStatus, err, stdout, stderr)
	}
	return r
}

func write(t *testing.T, dir, name, text string) string {
	t.Helper()
	path := filepath.Join(dir, name)
	if err := os.WriteFile(path, []byte(text), 0o755); err != nil {
		t.Fatal(err)
	}
	return path
}

func TestEachArmConnectsItsPods(t *testing.T) {
	want := []string{"global-lock", "one-worker", "unwrapped", "sluice", "installed", "bridge", "bridge-chained", "nothing", "heavy-wrapped"}
	r := benchJSON(t, 0, "--pods", "4", "--rounds", "2", "--arm", strings.Join(want, ","), "--log-dir", t.TempDir())
	var names []string
	for _, a := range r.Arms {
		names = append(names, a.Name)
		if standin := a.Name == "nothing" || a.Name == "heavy-wrapped"; a.Traffic == standin || len(a.ReadyMs) != 4 {
			t.Errorf("%s: traffic checked = %v, and %d pods ready", a.Name, a.Traffic, len(a.ReadyMs))
		}
		for _, f := range []figures{a.Add, a.Del} {
			if order := []float64{1e-9, f.FirstMs.Median, f.MedianMs.Median, f.LastMs.Median, f.LastMs.Max}; !slices.IsSorted(order) || f.CPUMs.Min <= 0 {
				t.Errorf("%s: the figures make no sense: %+v", a.Name, f)
			}
		}
		if wrapped := slices.Contains([]string{"one-worker", "sluice", "installed", "heavy-wrapped"}, a.Name); wrapped != (a.Log != "") {
			t.Errorf("%s: kept the log %q", a.Name, a.Log)
		} else if wrapped {
			// Each round has four ADDs, four DELs, and the untimed first pod.
			log, _ := os.ReadFile(a.Log)
			if lines := bytes.Count(log, []byte("\n")); lines != 2*9 || a.Phases[0].Count != 2*4 {
				t.Errorf("%s: %d records, and phases %+v", a.Name, lines, a.Phases)
			}
		}
	}
	if diff := cmp.Diff(want, names); diff != "" {
		t.Errorf("arms (-want +got):\n%s", diff)
	}
}

func TestTheCappedArmStaysWithinItsCgroup(t *testing.T) {
	a := benchJSON(t, 0, "--pods", "30", "--rounds", "1", "--arm", "heavy-capped", "--log-dir", t.TempDir()).Arms[0]
	log, _ := os.ReadFile(a.Log)
	for line := range bytes.Lines(log) {
		var r timing.Record
		if err := json.Unmarshal(line, &r); err != nil || r.Workers < 1 || r.Workers > 5 {
			t.Errorf("half of 512 MB is enough for 5 workers, and a record is %s", line)
		}
	}
	if len(a.ReadyMs) != 30 || bytes.Count(log, []byte("\n")) != 61 {
		t.Errorf("%d pods were ready, with the log:\n%s", len(a.ReadyMs), log)
	}
}

func TestPodsArriveAtTheRate(t *testing.T) {
	for _, load := range []string{"steady", "churn"} {
		a := benchJSON(t, 0, "--pods", "5", "--rounds", "1", "--arm", "sluice", "--load", load, "--rate", "10").Arms[0]
		for i, at := range a.ReadyMs {
			if at < 100*float64(i) {
				t.Errorf("%s: pod %d was ready at %v ms, before it was due", load, i, at)
			}
		}
		if len(a.ReadyMs) != 5 || a.Del.LastMs.Median <= 0 {
			t.Errorf("%s: %+v", load, a)
		}
	}
}

func TestAPodThatCannotTalkDoesNotCount(t *testing.T) {
	dir := t.TempDir()
	write(t, dir, "boaster", `#!/bin/sh
[ "$CNI_CONTAINERID" = first ] && n=2 || n=3
[ "$CNI_COMMAND" != ADD ] || echo '{"cniVersion": "1.0.0", "ips": [{"address": "10.9.0.'$n'/24"}]}'
`)
	config := write(t, dir, "<b>mine.conflist", `{"cniVersion": "1.0.0", "name": "mine", "plugins": [{"type": "boaster"}]}`)
	page := filepath.Join(dir, "page.html")
	r := benchJSON(t, 1, "--pods", "3", "--rounds", "1", "--arm", "nothing", "--config", config, "--cni-path", dir, "--html", page)
	if len(r.Arms) != 3 || r.Arms[2].Name != "<b>mine-wrapped" {
		t.Fatalf("arms = %+v; want the config bare and wrapped", r.Arms)
	}
	for _, a := range r.Arms[1:] {
		if a.Add.Failures != 3 || a.Add.PodsPerSecond.Median != 0 || !strings.Contains(a.Add.FirstError, "ping 10.9.0.2") {
			t.Errorf("%s: %+v; want all three pods to fail their ping", a.Name, a.Add)
		}
	}
	html, _ := os.ReadFile(page)
	if bytes.Count(html, []byte("<polyline")) != 3 || bytes.Contains(html, []byte("<b>")) || !bytes.Contains(html, []byte("&lt;b&gt;mine")) {
		t.Errorf("the page needs a line for each arm, with its name as text:\n%s", html)
	}
}

func TestAnArmThatIsNotInstalledIsNamed(t *testing.T) {
	config := write(t, t.TempDir(), "other.conf", `{"cniVersion": "1.0.0", "name": "other", "type": "no-such-plugin"}`)
	stdout, stderr, status := bench(t, "--pods", "2", "--rounds", "1", "--arm", "nothing", "--config", config)
	if status != 0 || !strings.Contains(stdout, `other: left out, since the plugin "no-such-plugin" is not installed`) {
		t.Errorf("exit status %d:\n%s%s", status, stdout, stderr)
	}
}

func TestTrafficIsMeasuredOnEveryPath(t *testing.T) {
	stdout, stderr, status := bench(t, "traffic", "--rounds", "1", "--time", "20ms", "--json")
	var r struct {
		Paths []struct {
			Arm                                              string
			Nodes                                            int
			GbitPerSecond, RoundTripUs, ConnectionsPerSecond spread
		}
	}
	if err := json.Unmarshal([]byte(stdout), &r); err != nil || status != 0 {
		t.Fatalf("exit status %d; %v\n%s%s", status, err, stdout, stderr)
	}
	var paths []string
	for _, p := range r.Paths {
		paths = append(paths, fmt.Sprint(p.Arm, p.Nodes))
		if min(p.GbitPerSecond.Min, p.RoundTripUs.Min, p.ConnectionsPerSecond.Min) <= 0 {
			t.Errorf("a figure is missing: %+v", p)
		}
	}
	if diff := cmp.Diff([]string{"installed1", "policies1", "tso1", "bridge1", "installed2", "policies2", "tso2", "bridge2"}, paths); diff != "" {
		t.Errorf("paths (-want +got):\n%s", diff)
	}
}

func TestABusyMachineGetsAWarning(t *testing.T) {
	for range runtime.NumCPU() {
		spinner := exec.CommandContext(t.Context(), "sh", "-c", "while :; do :; done")
		spinner.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
		if err := spinner.Start(); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = spinner.Wait() })
	}
	if stdout, stderr, status := bench(t, "--pods", "1", "--rounds", "1", "--arm", "nothing"); status != 0 || !strings.Contains(stdout, "too busy to measure on") {
		t.Errorf("exit status %d:\n%s%s", status, stdout, stderr)
	}
}

func TestWrongUsage(t *testing.T) {
	for args, want := range map[string]string{
		"--pods 0": "--pods", "--rounds -1": "--rounds", "--load flood": "--load", "--rate 5": "--load steady",
		"--load steady --rate NaN": "--rate", "--arm sluise": `"sluise"`, "--datapath dpdk": "--datapath",
		"traffic --time 0s": "--time", "traffic --rounds 0": "--rounds", "traffic --pods 5": "--pods",
	} {
		if _, stderr, status := bench(t, strings.Fields(args)...); status != 2 || !strings.Contains(stderr, want) {
			t.Errorf("%s: exit status %d, want 2 and %q in:\n%s", args, status, want, stderr)
		}
	}
}
