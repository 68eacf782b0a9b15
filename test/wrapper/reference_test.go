package wrapper_test

import (
	"encoding/json"
	"io"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The node reaches the pod's port 80 at its own address's port 8080:
//
//	node, 10.88.0.1:8080 ──portmap──▶ cni0 ──veth──▶ pod, 10.88.0.2:80
const referenceChain = `{
  "cniVersion": "1.1.0", "name": "pods",
  "plugins": [{
    "type": "sluice",
    "capabilities": {"portMappings": true},
    "delegates": [
      {"type": "bridge", "bridge": "cni0", "isDefaultGateway": true, "ipam": {"type": "host-local", "subnet": "10.88.0.0/24"}},
      {"type": "portmap", "capabilities": {"portMappings": true}}
    ]
  }]
}`

func TestCnitoolDrivesTheWrappedReferenceChain(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.write("/run/10-pods.conflist", []byte(referenceChain))
	pod := n.Pod("shop", "web")
	cnitool := func(verb string) string {
		t.Helper()
		return n.Must("env", "PATH=/usr/sbin:/usr/bin:/sbin:/bin", "NETCONFPATH=/run", "CNI_PATH="+rig.BinDir()+":"+toolDir,
			`CAP_ARGS={"portMappings":[{"hostPort":8080,"containerPort":80,"protocol":"tcp"}]}`,
			filepath.Join(toolDir, "cnitool"), verb, "pods", pod.NetNS())
	}
	var result struct{ IPs []struct{ Address string } }
	if out := cnitool("add"); json.Unmarshal([]byte(out), &result) != nil || len(result.IPs) != 1 || result.IPs[0].Address != "10.88.0.2/24" {
		t.Fatalf("the result is %s", out)
	}

	var server net.Listener
	n.must(pod.Do(func() (err error) {
		server, err = net.Listen("tcp4", ":80")
		return err
	}))
	defer func() { _ = server.Close() }()
	go func() {
		if conn, err := server.Accept(); err == nil {
			_, _ = io.WriteString(conn, "from the pod")
			_ = conn.Close()
		}
	}()
	var answer []byte
	fetch := func() error {
		conn, err := net.DialTimeout("tcp4", "10.88.0.1:8080", rig.Patience)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(rig.Patience))
		answer, err = io.ReadAll(conn)
		return err
	}
	if err := n.Do(fetch); err != nil || string(answer) != "from the pod" {
		t.Fatalf("the host port answered %q, %v", answer, err)
	}

	cnitool("status")
	cnitool("check")
	cnitool("del")
	cnitool("del")
	cnitool("gc")
	if err := n.Do(fetch); err == nil || !strings.Contains(err.Error(), "refused") {
		t.Errorf("after DEL the host port gave %v, want a refusal", err)
	}
	if _, err := os.Stat(n.Path("/var/lib/cni/networks/pods/10.88.0.2")); err == nil {
		t.Error("the lease is left")
	}
	if veths := n.Must("ip", "-o", "link", "show", "type", "veth"); veths != "" {
		t.Errorf("a veth is left: %s", veths)
	}
	if records := n.Records(); len(records) != 5 || records[0].Delegates[0].Type != "bridge" || records[0].Delegates[1].Type != "portmap" {
		t.Errorf("the records are %+v", records)
	}
}
