package ovs_test

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestStoppedDaemonIsUnhealthy(t *testing.T) {
	t.Parallel()
	for daemon, code := range map[node.Daemon]uint{node.VSwitchd: types.ErrLimitedConnectivity, node.OVSDBServer: types.ErrPluginNotAvailable} {
		t.Run(string(daemon), func(t *testing.T) {
			t.Parallel()
			s := newSite(t, nil)
			others, p, a := s.bystanders(), s.MustAdd("shop", "pod"), s.startAgent()
			a.awaitMetric("sluice_ovs_healthy 1")
			s.signal(daemon, "STOP")
			start := time.Now()
			a.awaitMetric("sluice_ovs_healthy 0")
			t.Logf("the agent noticed after %v", time.Since(start).Round(time.Millisecond))
			wantError(t, s.Status(rig.Context(t)), code, string(daemon)+" does not answer")
			a.wantStatus(false, string(daemon)+" does not answer")

			// An ADD that needs a repair takes the table lock, and must let go of it.
			// It looks at the route before it asks either daemon anything.
			s.sh("ip route flush dev sluice0")
			stuck, done := s.Pod("shop", "stuck"), make(chan error, 1)
			go func() { done <- s.unwrapped(nil).Add(rig.Context(t), stuck) }()
			wantError(t, s.Del(rig.Context(t), p), types.ErrTryAgainLater, "cut off", "does not answer")
			s.sh("! ip link show %s", vethOf(p))
			wantError(t, <-done, types.ErrTryAgainLater, "does not answer")

			s.signal(daemon, "CONT")
			a.awaitMetric("sluice_ovs_healthy 1")
			must(t, s.Status(rig.Context(t)))
			s.del(p)
			s.del(stuck)
			others.areAlone()
		})
	}
}

// The switch is given long work and a sliver of the CPU, as in a burst on a starved node.
func TestBusySwitchIsHealthy(t *testing.T) {
	s := newNode(t, 1).unwrapped(nil)
	s.MustAdd("shop", "pod")
	var flows strings.Builder
	for i := range 60_000 {
		fmt.Fprintf(&flows, "table=200,priority=%d,reg0=%d,actions=drop\n", i, i)
	}
	file := filepath.Join(t.TempDir(), "flows")
	must(t, os.WriteFile(file, []byte(flows.String()), 0o600))
	s.Must("ovs-vsctl", "add-br", "other", "--", "set", "bridge", "other", "datapath_type="+datapath)
	s.Must("ovs-ofctl", "--bundle", "add-flows", "other", file)

	// Listing those flows is one long step of its main loop.
	pid := s.signal(node.VSwitchd, "STOP")
	script := fmt.Sprintf(`for i in 1 2 3 4 5 6 7 8; do ovs-appctl bridge/dump-flows other >/dev/null & done
		while kill -CONT %d && kill -STOP %[1]d; do sleep 0.2; done`, pid)
	throttle := exec.Command("sh", "-c", script)
	must(t, s.Do(throttle.Start))
	defer func() {
		_ = throttle.Process.Kill()
		_ = throttle.Wait()
	}()
	rig.Eventually(t, "the switch to be too busy to answer", func() error {
		if _, err := s.Run(t.Context(), "ovs-appctl", "--timeout", "4", "version"); err == nil {
			return errors.New("it has answered")
		}
		return nil
	})
	must(t, s.Status(rig.Context(t)))
}
