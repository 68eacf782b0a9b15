package process

import (
	"bufio"
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"syscall"
	"testing"
	"time"
)

// family starts a process group of a shell and one child, which ends with the test.
func family(t *testing.T, env string, leaderExits bool) Group {
	t.Helper()
	g := newGroup()
	if env == "own" {
		env = g.marker()
	}
	cmd := exec.Command("/bin/sh", "-c", "sleep 300 & echo; read line")
	cmd.Env, cmd.SysProcAttr = []string{"PATH=" + os.Getenv("PATH"), env}, &syscall.SysProcAttr{Setpgid: true}
	stdin, _ := cmd.StdinPipe()
	stdout, _ := cmd.StdoutPipe()
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	g.ID, g.Until = int32(cmd.Process.Pid), ticks()
	t.Cleanup(func() {
		if alive(g.ID) {
			_ = syscall.Kill(-int(g.ID), syscall.SIGKILL)
		}
		_ = cmd.Wait()
	})
	if _, err := bufio.NewReader(stdout).ReadByte(); err != nil {
		t.Fatal(err)
	}
	// In the middle of its exec the child has no environment to read.
	for !slices.ContainsFunc(processes(), func(p stat) bool { return p.group == g.ID && asleep(p.pid) }) {
		time.Sleep(time.Millisecond)
	}
	if leaderExits {
		_, _ = stdin.Close(), cmd.Wait()
	}
	return g
}

func asleep(pid int32) bool {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	return bytes.Contains(stat, []byte("(sleep) S"))
}

func alive(group int32) bool {
	return slices.ContainsFunc(processes(), func(p stat) bool { return p.group == group && p.alive })
}

func TestEndKillsTheNotedGroupAndNoStranger(t *testing.T) {
	same := func(*Group) {}
	earlier := func(g *Group) { g.Since, g.Until = g.Since-2, g.Since-1 } // so the ID has been reused since
	for name, tc := range map[string]struct {
		env         string
		leaderExits bool
		note        func(*Group)
		ended       bool
	}{
		"whole":                       {"own", false, same, true},
		"orphans":                     {"own", true, same, true},
		"with a cleared environment":  {"A=b", false, same, true},
		"orphans with a cleared one":  {"A=b", true, same, true},
		"noted before the fork":       {"own", true, func(g *Group) { g.ID, g.Until = 0, 0 }, true},
		"a stranger, before the fork": {"A=b", false, func(g *Group) { g.ID, g.Until = 0, 0 }, false},
		"a stranger with the same ID": {"A=b", false, earlier, false},
		"another call's daemon":       {MarkerVariable + "=1", true, earlier, false},
		"another boot":                {"own", false, func(g *Group) { g.PIDSpace++ }, false},
		"another session":             {"own", false, func(g *Group) { g.Session++ }, false},
	} {
		t.Run(name, func(t *testing.T) {
			g := family(t, tc.env, tc.leaderExits)
			note := g
			tc.note(&note)
			note.End()
			if alive(g.ID) == tc.ended {
				t.Errorf("ended = %v, want %v", !tc.ended, tc.ended)
			}
		})
	}
}

func program(t *testing.T, text string) *os.File {
	t.Helper()
	f, err := os.OpenFile(filepath.Join(t.TempDir(), "plugin"), os.O_CREATE|os.O_WRONLY, 0o700)
	if err == nil {
		_, err = f.WriteString("#!/bin/sh\n" + text)
	}
	if err != nil {
		t.Fatal(err)
	}
	return f
}

func TestRunWaitsForAProgramThatIsBeingInstalled(t *testing.T) {
	f := program(t, "echo done")
	time.AfterFunc(200*time.Millisecond, func() { _ = f.Close() })
	if out, err := Run(t.Context(), f.Name(), nil, nil, nil); err != nil || string(out.Stdout) != "done\n" {
		t.Errorf("got %q, %v", out.Stdout, err)
	}
}

func TestRunMovesMoreThanAPipeHolds(t *testing.T) {
	input := bytes.Repeat([]byte("0123456789"), 100_000)
	for text, want := range map[string][]byte{"cat": input, "exec <&-": nil} {
		f := program(t, text)
		_ = f.Close()
		var noted []bool
		out, err := Run(t.Context(), f.Name(), os.Environ(), input, func(g Group) { noted = append(noted, g != Group{}) })
		if err != nil || !bytes.Equal(out.Stdout, want) || out.Status.ExitStatus() != 0 {
			t.Errorf("%s: %d bytes, %v, %v", text, len(out.Stdout), out.Status, err)
		}
		if !slices.Equal(noted, []bool{true, true, false}) {
			t.Errorf("%s: the tracker had a group at %v; want before and after the fork, and not at the end", text, noted)
		}
	}
}
