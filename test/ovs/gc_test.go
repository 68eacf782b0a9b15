package ovs_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// gc runs the plugin directly, since libcni would first send DELs from its cache.
func (s *site) gc(extraKeys string) {
	s.t.Helper()
	plugin := s.List.Plugins[0]
	cmd := exec.CommandContext(rig.Context(s.t), filepath.Join(rig.BinDir(), plugin.Network.Type))
	cmd.Env = []string{"CNI_COMMAND=GC", "CNI_PATH=" + rig.BinDir() + ":" + rig.ToolDir()}
	cmd.Stdin = strings.NewReader(`{"cniVersion": "1.1.0", "name": "pods", ` + extraKeys + string(plugin.Bytes[1:]))
	var output strings.Builder
	cmd.Stdout, cmd.Stderr = &output, &output
	if err := s.Do(cmd.Run); err != nil || output.Len() > 0 {
		s.t.Fatalf("GC: %v: %s", err, output.String())
	}
}

func TestGC(t *testing.T) {
	bothWays(t, func(t *testing.T, s *site) {
		s.gc(`"cni.dev/valid-attachments": [],`)
		others, p := s.bystanders(), s.Pod("shop", "stale")
		const valid = `[{"containerID": "client", "ifname": "eth0"}, {"containerID": "server", "ifname": "eth0"}, {"containerID": "stale", "ifname": "eth1"}],`
		for _, key := range []string{`"cni.dev/valid-attachments":`, `"cni.dev/attachments":`} {
			s.add(p)
			s.gc(key + valid)
			others.areAlone()
		}

		// With no list, only a pod that has vanished goes.
		s.Must("ip", "link", "del", vethOf(s.add(p)))
		s.gc("")
		others.areAlone()
		s.gc(`"cni.dev/valid-attachments": null, "cni.dev/attachments": null,`)
		others.areAlone()

		s.gc(`"cni.dev/valid-attachments": [],`)
		s.wantTraces(nil)
	})
}

// CRI-O sends that at each start for a network under Multus.
func TestGCWithANullListFreesNoAddressOfAnIPAMPlugin(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": "", "ipam": `{"type": "host-local", "subnet": "10.128.1.0/24"}`})
	p := s.MustAdd("shop", "pod")
	s.gc(`"cni.dev/valid-attachments": null,`)
	s.check(p)
	s.sh("test -e /var/lib/cni/networks/pods/%s", p.Addr(v4))
}

func TestStatus(t *testing.T) {
	t.Parallel()
	const notAvailable, limitedConnectivity = 50, 51
	wrapped := newSite(t, keys{"subnets": `["10.128.1.0/30"]`})
	for _, s := range []*site{wrapped, wrapped.unwrapped(keys{"subnets": `["10.128.1.0/30"]`})} {
		ctx := rig.Context(t)
		must(t, s.Status(ctx))
		p := s.MustAdd("shop", "pod")
		must(t, s.Status(ctx)) // or containerd would have the pods evicted, for a subnet that is only full
		s.del(p)
		must(t, p.Remove())
		must(t, s.Status(ctx))

		s.kill(node.OVSDBServer)
		wantError(t, s.Status(ctx), notAvailable, "ovsdb-server is not running")
		s.start(node.OVSDBServer)
		s.kill(node.VSwitchd)
		wantError(t, s.Status(ctx), limitedConnectivity, "ovs-vswitchd is not running")

		// A runtime that heard "no" now would hold back the ADD that repairs the bridge.
		s.start(node.VSwitchd)
		must(t, s.Status(ctx))

		s.signal(node.OVSDBServer, "STOP")
		wantError(t, s.Status(ctx), notAvailable)
		s.signal(node.OVSDBServer, "CONT")
	}
}
