//go:build kernel

package ovs_test

import (
	"regexp"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// Open vSwitch 3.1.0 counts no CPUs in the first ten seconds after a boot, and a switch that
// starts then never handles a packet. A time namespace makes this one believe that it does.
func TestRestartRightAfterABoot(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	p, a := s.MustAdd("shop", "pod"), s.newAgent()
	s.kill(node.VSwitchd)
	s.sh(`ovs-dpctl del-dp ovs-system
		unshare --time --fork --monotonic -$(cut -d . -f 1 /proc/uptime) ovs-vswitchd --pidfile --detach --log-file=/var/log/early.log -vconsole:off`)
	err := s.Add(rig.Context(t), s.Pod("shop", "next")) // which repairs the bridge
	s.sh("bash -c 'echo >/dev/udp/%s/9'", p.Addr(v4))
	if counts := regexp.MustCompile(`missed:(\d+) lost:(\d+)`).FindStringSubmatch(s.sh("ovs-dpctl show")); counts[1] == counts[2] {
		wantError(t, err, 0, "handles no packets", "restart ovs-vswitchd")
		a.wantStatus(false, "handles no packets", "restart ovs-vswitchd")
		s.del(p)
		a.wantStatus(false, "handles no packets")
		s.restart(node.VSwitchd)
		p = s.MustAdd("shop", "last")
	} else {
		t.Log("this switch does not have the fault")
		must(t, err)
	}
	a.wantStatus(true)
	awaitPing(t, p, p.Gateway(v4))
}
