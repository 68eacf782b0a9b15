package network

import (
	"errors"
	"net/netip"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

func TestPeerThatJoinsAStoppedSwitchHoldsUpNoDEL(t *testing.T) {
	inNode(t, func(l *lab) {
		t := l.t
		l.sh("kill -STOP $(cat /run/openvswitch/ovs-vswitchd.pid)")
		peer := model.Peer{Address: netip.MustParseAddr("192.0.2.9"), Subnets: []netip.Prefix{netip.MustParsePrefix("10.128.9.0/24")}}
		joined := make(chan error, 1)
		go func() { joined <- l.UpdatePeers(t.Context(), map[string]model.Peer{"nine": peer}, nil) }()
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
