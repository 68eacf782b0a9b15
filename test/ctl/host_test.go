// Package ctl_test uses sluicectl as an operator would, on throwaway nodes.
package ctl_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

const ourConfig = "00-sluice.conflist"

// A host is a throwaway node with a config folder and a plugin folder.
type host struct {
	*rig.Node
	t               *testing.T
	sluicectl       string
	confDir, binDir string
}

func newHost(t *testing.T, options node.Options) *host {
	t.Helper()
	dir := t.TempDir()
	h := &host{
		Node: rig.NewNode(t, options), t: t, sluicectl: filepath.Join(rig.BinDir(), "sluicectl"),
		confDir: filepath.Join(dir, "net [d]"), binDir: filepath.Join(dir, "cni bin"),
	}
	h.must(errors.Join(os.Mkdir(h.confDir, 0o755), os.Mkdir(h.binDir, 0o755), os.Mkdir(h.Path(script.Dir), 0o755)))
	h.must(os.WriteFile(h.Path(script.History), nil, 0o644))
	return h
}

// fixtureHost has a folder of testdata as its configs, and the puppet for each of their plugins.
func fixtureHost(t *testing.T, fixture string) *host {
	t.Helper()
	h := newHost(t, node.Options{})
	h.must(os.CopyFS(h.confDir, os.DirFS(filepath.Join("testdata", fixture))))
	h.impersonate(strings.Fields("flannel calico calico-ipam aws-cni egress-cni ovn-k8s-cni-overlay cilium-cni bridge ptp portmap bandwidth tuning host-local loopback")...)
	return h
}

// bridgeHost has a real network, of the reference bridge plugin.
func bridgeHost(t *testing.T) *host {
	t.Helper()
	h := newHost(t, node.Options{})
	h.provide("bridge", "host-local")
	h.write("10-bridge.conflist", `{"cniVersion": "1.0.0", "name": "br", "plugins": [
		{"type": "bridge", "isGateway": true, "ipam": {"type": "host-local", "subnet": "10.22.0.0/24"}}]}`)
	return h
}

func (h *host) provide(plugins ...string) {
	h.t.Helper()
	for _, name := range plugins {
		h.must(os.Symlink(filepath.Join(rig.ToolDir(), name), h.bin(name)))
	}
}

func (h *host) must(err error) {
	h.t.Helper()
	if err != nil {
		h.t.Fatal(err)
	}
}

func (h *host) conf(name string) string { return filepath.Join(h.confDir, name) }
func (h *host) bin(name string) string  { return filepath.Join(h.binDir, name) }

func (h *host) write(name, text string) {
	h.t.Helper()
	h.must(os.WriteFile(h.conf(name), []byte(text), 0o644))
}

func (h *host) read(name string) string {
	h.t.Helper()
	data, err := os.ReadFile(h.conf(name))
	h.must(err)
	return string(data)
}

func (h *host) edit(name, from, to string) {
	h.t.Helper()
	text := h.read(name)
	contains(h.t, text, from)
	h.write(name, strings.Replace(text, from, to, 1))
}

// command prepares sluicectl, with the host's folders for a command that takes them.
func (h *host) command(args ...string) *exec.Cmd {
	if len(args) > 0 {
		switch args[0] {
		case "install", "uninstall", "status":
			args = append([]string{args[0], "--conf-dir", h.confDir, "--bin-dir", h.binDir}, args[1:]...)
		case "report", "records":
			args = append([]string{args[0], "--conf-dir", h.confDir}, args[1:]...)
		}
	}
	return exec.CommandContext(rig.Context(h.t), h.sluicectl, args...)
}

type output struct{ stdout, stderr string }

// ctl runs sluicectl in the node, and fails the test unless it ends with the given status.
func (h *host) ctl(want int, args ...string) output {
	h.t.Helper()
	return h.run(want, h.command(args...))
}

func (h *host) run(want int, cmd *exec.Cmd) output {
	h.t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr = &stdout, &stderr
	if err := h.Do(cmd.Run); cmd.ProcessState == nil || cmd.ProcessState.ExitCode() != want {
		h.t.Fatalf("%q: %v, want status %d\n%s%s", cmd.Args, err, want, &stdout, &stderr)
	}
	return output{stdout.String(), stderr.String()}
}

func contains(t *testing.T, text string, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if !strings.Contains(text, part) {
			t.Errorf("%q is missing from:\n%s", part, text)
		}
	}
}

func equal[T any](t *testing.T, what string, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("%s (-want +got):\n%s", what, diff)
	}
}

func decode[T any](t *testing.T, text string) (value T) {
	t.Helper()
	dec := json.NewDecoder(strings.NewReader(text))
	dec.UseNumber()
	if err := dec.Decode(&value); err != nil {
		t.Fatalf("%v in:\n%s", err, text)
	}
	return value
}

// snapshot describes the files in dirs so that a rewrite shows, even with the same bytes.
func (h *host) snapshot(dirs ...string) map[string]string {
	h.t.Helper()
	files := map[string]string{}
	for _, dir := range dirs {
		h.must(filepath.WalkDir(dir, func(path string, entry fs.DirEntry, err error) error {
			if err != nil || entry.IsDir() {
				return err
			}
			info, err := entry.Info()
			if err == nil {
				stat := info.Sys().(*syscall.Stat_t)
				files[path] = fmt.Sprint(info.Mode(), stat.Size, stat.Ino, stat.Ctim)
			}
			return err
		}))
	}
	return files
}

// unchanged fails the test if f touches any config or plugin.
func (h *host) unchanged(f func()) {
	h.t.Helper()
	before := h.snapshot(h.confDir, h.binDir)
	f()
	equal(h.t, "the node's files", before, h.snapshot(h.confDir, h.binDir))
}

// refuses expects sluicectl to fail with these words, and to change nothing.
func (h *host) refuses(args []string, words ...string) {
	h.t.Helper()
	h.unchanged(func() { contains(h.t, h.ctl(1, args...).stderr, words...) })
}
