// Package rig is what the black-box tests share: the built programs, throwaway
// nodes that end with the test, and a runtime that calls plugins through libcni.
package rig

import (
	"bufio"
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// Patience is how long a test waits for something that should happen at once.
const Patience = 2 * time.Minute

// Root returns the top of the checkout.
func Root() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(filepath.Dir(file), "..", "..", "..")
}

// BinDir returns the folder of our programs: bin/, or $SLUICE_TEST_BIN.
func BinDir() string { return cmp.Or(os.Getenv("SLUICE_TEST_BIN"), filepath.Join(Root(), "bin")) }

// ToolDir returns the folder of the reference plugins and cnitool.
func ToolDir() string { return filepath.Join(Root(), "bin", "tools") }

// ReleasedDir returns the folder of the first release's programs. Nodes see it too.
func ReleasedDir(t testing.TB) string { return releaseDir(t, "b464b4b") }

// LastReleaseDir is [ReleasedDir] for the last release.
func LastReleaseDir(t testing.TB) string { return releaseDir(t, "b90ff58") }

func releaseDir(t testing.TB, commit string) string {
	t.Helper()
	if top, _, _ := strings.Cut(t.Name(), "/"); !strings.Contains(top, "Upgrade") {
		t.Fatal(`put Upgrade in this test's name, by which "make test HISTORY=no" leaves it out`)
	}
	dir := filepath.Join(Root(), "bin", "released", commit)
	if _, err := os.Stat(filepath.Join(dir, "sluice")); err != nil {
		t.Fatalf("%v; run the tests with make test, which builds it", err)
	}
	return dir
}

// A Node is a throwaway node whose methods fail the test on an error.
type Node struct {
	*node.Node
	T testing.TB
}

// NewNode starts a node that sees the built programs and ends with the test.
func NewNode(t testing.TB, options node.Options) *Node {
	t.Helper()
	for _, program := range []string{filepath.Join(BinDir(), "sluice"), filepath.Join(ToolDir(), "host-local")} {
		if _, err := os.Stat(program); err != nil {
			t.Fatalf("%v; run the tests with make test, which builds it", err)
		}
	}
	options.Shared = append(options.Shared, BinDir(), filepath.Join(Root(), "bin"))
	n, err := node.Start(Context(t), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	return &Node{Node: n, T: t}
}

// Context returns a context that ends after Patience, or with the test.
func Context(t testing.TB) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), Patience)
	t.Cleanup(cancel)
	return ctx
}

// Must runs a program in the node and returns its standard output.
func (n *Node) Must(program string, args ...string) string {
	n.T.Helper()
	out, err := n.Run(Context(n.T), program, args...)
	if err != nil {
		n.T.Fatal(err)
	}
	return out
}

// Records reads the node's timing log at its default place.
func (n *Node) Records() []timing.Record {
	n.T.Helper()
	data, err := os.ReadFile(n.Path("/var/log/sluice/timing.jsonl"))
	if err != nil {
		n.T.Fatal(err)
	}
	var records []timing.Record
	for lines := bufio.NewScanner(bytes.NewReader(data)); lines.Scan(); {
		var r timing.Record
		if err := json.Unmarshal(lines.Bytes(), &r); err != nil {
			n.T.Fatalf("the timing log has the line %q: %v", lines.Text(), err)
		}
		records = append(records, r)
	}
	return records
}

// Eventually fails the test unless check returns nil within Patience.
func Eventually(t testing.TB, what string, check func() error) {
	t.Helper()
	for giveUp := time.Now().Add(Patience); ; time.Sleep(10 * time.Millisecond) {
		err := check()
		if err == nil {
			return
		}
		if time.Now().After(giveUp) {
			t.Fatalf("waiting for %s: %v", what, err)
		}
	}
}
