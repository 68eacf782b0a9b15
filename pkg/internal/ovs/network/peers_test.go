package network

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

var nine = map[string]model.Peer{"nine": {Address: netip.MustParseAddr("192.0.2.9"), Subnets: []netip.Prefix{netip.MustParsePrefix("10.128.9.0/24")}}}

func TestPeerThatJoinsAStoppedSwitchHoldsUpNoDEL(t *testing.T) {
	inNode(t, func(l *lab) {
		t := l.t
		l.sh("kill -STOP $(cat /run/openvswitch/ovs-vswitchd.pid)")
		joined := make(chan error, 1)
		go func() { joined <- l.UpdatePeers(t.Context(), nine, nil) }()
		if _, err := l.call("DEL"); !errors.Is(err, bridge.ErrHung) || !strings.Contains(err.Error(), "cut off") {
			t.Errorf("DEL: %v", err)
		}
		if err := <-joined; !errors.Is(err, bridge.ErrHung) {
			t.Errorf("the change of peers: %v", err)
		}
		if l.store().TableIsLocked() {
			t.Error("the table is still locked")
		}

		l.sh("kill -CONT $(cat /run/openvswitch/ovs-vswitchd.pid)")
		must(t, l.Repair(t.Context()).Err)
		l.sh("ip route | grep -q 10.128.9.0/24; ! ovs-vsctl list-ports sluice0 | grep slcv")
	})
}

func TestPeersOutliveTheStateFolder(t *testing.T) {
	inNode(t, func(l *lab) {
		t := l.t
		l.sh("ip route add 10.128.9.0/24 via 192.0.2.9") // left by the cluster's last network
		must(t, l.UpdatePeers(t.Context(), nine, nil))
		must(t, l.Repair(t.Context()).Err)
		const tunnel = "ovs-ofctl dump-flows sluice0 | grep -q nw_dst=10.128.9.0/24 && ip route | grep -q '10.128.9.0/24.*sluice0'"
		l.sh(tunnel)

		l.sh("rm -r /run/sluice-ovs")
		for range 2 {
			if o := l.Repair(t.Context()); o.Err != nil || !o.PeersLost {
				t.Fatalf("%+v", o)
			}
			l.sh(tunnel)
		}
		must(t, l.UpdatePeers(t.Context(), nine, nil))
		must(t, l.UpdatePeers(t.Context(), nil, []string{"nine"}))
		if o := l.Repair(t.Context()); o.Err != nil || o.PeersLost {
			t.Fatalf("%+v", o)
		}
		l.sh("! (" + tunnel + ")")
	})
}
