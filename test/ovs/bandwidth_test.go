package ovs_test

import (
	"errors"
	"path/filepath"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The switch removes a veth's ingress qdisc when it next goes over its ports
// after any change to the link. So no such change may be pending when ADD returns.
func TestServiceBandwidthInABurst(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil, bandwidth)
	size := 24
	if !userspace { // which is emulated
		size = 12
	}
	pods := s.pods("shop", "slow", size)
	atOnce(t, pods, func(p *rig.Pod) error { return s.Add(rig.Context(t), limited(p)) })

	// One late change shows that this datapath does so, and that the switch has been over its ports since the ADDs.
	s.sh("ip -n slow0 link set eth0 down; ip -n slow0 link set eth0 up")
	rig.Eventually(t, "the switch to remove the limit of a link that changed", func() error {
		if s.shaping(pods[0]) == nil {
			return errors.New("it is still there")
		}
		return nil
	})
	for _, p := range pods[1:] {
		if err := s.shaping(p); err != nil {
			t.Error(err)
		}
	}
}

// A switch that lags can find a veth's port before it reads that the link has come up, and takes that for a later change.
func TestBandwidthLimitOutlastsALaggingSwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/24"]`}, bandwidth)
	s.MustAdd("shop", "first")
	p := limited(s.Pod("shop", "slow"))
	s.withLaggingSwitch(func() { s.add(p) })
	must(t, s.shaping(p))

	// The flush makes the next ADD repair the node, and so change this link back.
	s.sh("ip link set %s arp on; nft flush ruleset", vethOf(p))
	s.withLaggingSwitch(func() { s.MustAdd("shop", "next") })
	must(t, s.shaping(p))
}

func TestRestartRestoresTheLimitOfAnOlderBandwidthPlugin(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil, bandwidth)
	s.conflist = strings.Replace(s.conflist, "1.1.0", "1.0.0", 1) // the newest that it speaks
	s = s.using(filepath.Join(rig.ToolDir(), "old"))
	p := s.add(limited(s.Pod("shop", "slow")))
	shown := func() string { return s.sh("tc qdisc show dev %s; tc filter show dev %[1]s ingress", vethOf(p)) }
	if before := shown(); !strings.Contains(before, "htb") || !strings.Contains(before, "Redirect to device bwp") {
		t.Fatalf("this is not the plugin that uses htb:\n%s", before)
	}
	s.restart(node.VSwitchd)
	s.MustAdd("shop", "next")
	if after := shown(); !strings.Contains(after, "htb") || !strings.Contains(after, "Redirect to device bwp") {
		t.Errorf("a limit is gone:\n%s", after)
	}
}

func TestServiceBandwidthWithNoOtherPlugin(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(limitedKeys)
	slow, other := s.add(limited(s.Pod("shop", "slow"))), s.MustAdd("shop", "other")
	checkLimit(t, other, slow, true)
	checkLimit(t, slow, other, true)
	s.check(slow)
	s.sh("tc -n slow qdisc del dev eth0 root")
	wantError(t, s.Check(rig.Context(t), slow), 0, "bandwidth limit on eth0 is gone")
	s.del(slow)
	if left := s.sh("ip -n slow -br link"); strings.Contains(left, "slc") {
		t.Errorf("DEL left in the pod:\n%s", left)
	}
}
