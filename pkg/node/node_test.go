package node_test

import (
	"bufio"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
)

func start(t *testing.T, options node.Options) *node.Node {
	t.Helper()
	n, err := node.Start(t.Context(), options)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	return n
}

func TestNodeIsApartFromTheMachine(t *testing.T) {
	n := start(t, node.Options{})
	if links, err := n.Run(t.Context(), "ip", "-o", "link", "show", "up"); err != nil || strings.Count(links, "\n") != 1 || !strings.Contains(links, "lo:") {
		t.Errorf("links that are up = %q, %v; want only loopback", links, err)
	}
	name := fmt.Sprintf("sluice-node-test-%d", os.Getpid())
	for dir, writable := range map[string]bool{"/run": true, "/var/lib": true, "/var/log": true, "/etc": false} {
		path := filepath.Join(dir, name)
		if err := n.Do(func() error { return os.WriteFile(path, nil, 0o600) }); (err == nil) != writable {
			t.Errorf("writing %s in the node: %v; want writable = %v", path, err, writable)
		}
		if os.Remove(path) == nil {
			t.Errorf("%s reached the machine", path)
		}
	}
}

func TestPodsAreNamespacesOfTheirOwn(t *testing.T) {
	n := start(t, node.Options{})
	pod, err := n.NewPod("a")
	if err != nil {
		t.Fatal(err)
	}
	addr := netip.MustParseAddr("192.0.2.7")
	if _, err := pod.Run(t.Context(), "ip", "address", "add", addr.String(), "dev", "lo"); err != nil {
		t.Fatal(err)
	}
	if err := pod.Ping(t.Context(), addr); err != nil {
		t.Errorf("the pod cannot reach its own address: %v", err)
	}
	if n.Ping(t.Context(), addr) == nil {
		t.Error("the node reaches an address that only the pod has")
	}
	if err := pod.Remove(); err != nil {
		t.Fatal(err)
	}
	if pod.Do(func() error { return nil }) == nil {
		t.Error("a removed pod can still be entered")
	}
}

// The test starts itself again as the owner of a node, and ends that owner.
func TestNodeEndsWithItsOwner(t *testing.T) {
	if os.Getenv("NODE_TEST_OWNER") != "" {
		fmt.Println(filepath.Dir(start(t, node.Options{OVS: true}).NetNS()))
		time.Sleep(time.Minute)
		return
	}
	for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
		owner := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestNodeEndsWithItsOwner$")
		owner.Env = append(os.Environ(), "NODE_TEST_OWNER=1")
		out, err := owner.StdoutPipe()
		if err != nil || owner.Start() != nil {
			t.Fatalf("starting the owner: %v", err)
		}
		line, _ := bufio.NewReader(out).ReadString('\n')
		space, err := os.Readlink(filepath.Join(strings.TrimSpace(line), "pid"))
		if err != nil || members(space) != 3 {
			t.Fatalf("the owner said %q (%v), and its node has %d processes; want the first and two daemons", line, err, members(space))
		}
		if err := owner.Process.Signal(signal); err != nil {
			t.Fatal(err)
		}
		for giveUp := time.Now().Add(2 * time.Minute); members(space) > 0; time.Sleep(10 * time.Millisecond) {
			if time.Now().After(giveUp) {
				t.Fatalf("%d processes outlive an owner that got %v", members(space), signal)
			}
		}
		_ = owner.Wait()
	}
}

// members counts the live processes of a pid namespace.
func members(space string) (count int) {
	dirs, _ := filepath.Glob("/proc/[0-9]*")
	for _, dir := range dirs {
		link, _ := os.Readlink(dir + "/ns/pid")
		if _, err := os.Readlink(dir + "/exe"); link == space && err == nil {
			count++
		}
	}
	return count
}
