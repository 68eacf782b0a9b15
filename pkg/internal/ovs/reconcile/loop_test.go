package reconcile

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/cluster"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

var nine = map[string]model.Peer{"nine": {Address: netip.MustParseAddr("192.0.2.9"), Subnets: []netip.Prefix{netip.MustParsePrefix("10.128.9.0/24")}}}

const tunnelToNine = "ovs-ofctl dump-flows sluice0 | grep -q nw_dst=10.128.9.0/24 && ip route | grep -q '10.128.9.0/24.*sluice0'"

// A running is a Loop in a lab, with what it tells.
type running struct {
	*cluster.Feed
	outcomes chan Outcome
	inForce  chan cluster.Update
	stop     func()
}

func (l *lab) runLoop() running {
	ctx, cancel := context.WithCancel(l.t.Context())
	var loop sync.WaitGroup
	r := running{cluster.NewFeed(), make(chan Outcome, 1000), make(chan cluster.Update, 1000), func() { cancel(); loop.Wait() }}
	loop.Go(func() {
		Loop{Network: l.Network, Feed: r.Feed, Report: func(o Outcome) { r.outcomes <- o }, InForce: func(u cluster.Update) { r.inForce <- u }}.Run(ctx)
	})
	l.t.Cleanup(r.stop)
	return r
}

// await takes from a channel until it gets what is wanted.
func await[T Outcome | cluster.Update](t *testing.T, from <-chan T, what string, wanted func(T) bool) {
	t.Helper()
	for giveUp := time.After(2 * time.Minute); ; {
		select {
		case got := <-from:
			if wanted(got) {
				return
			}
		case <-giveUp:
			t.Fatalf("waited in vain for %s", what)
		}
	}
}

func (r running) setNodes(t *testing.T, nodes map[string]model.Peer) {
	t.Helper()
	r.SetNodes(nodes)
	await(t, r.inForce, "the nodes", func(u cluster.Update) bool { return u.Nodes != nil })
}

func TestPeerThatJoinsAStoppedSwitchHoldsUpNoDEL(t *testing.T) {
	inNode(t, func(l *lab) {
		t, loop := l.t, l.runLoop()
		loop.setNodes(t, map[string]model.Peer{})
		l.sh("kill -STOP $(cat /run/openvswitch/ovs-vswitchd.pid)")
		loop.SetNodes(nine)
		if _, err := l.call("DEL"); err == nil || !strings.Contains(err.Error(), "cut off") || !strings.Contains(err.Error(), bridge.ErrHung.Error()) {
			t.Errorf("DEL: %v", err)
		}
		await(t, loop.outcomes, "word of the switch", func(o Outcome) bool { return errors.Is(o.Err, bridge.ErrHung) })
		if l.NewStore().TableIsLocked() || len(loop.inForce) > 0 {
			t.Error("the table is still locked, or the peer is said to be in force")
		}

		l.sh("kill -CONT $(cat /run/openvswitch/ovs-vswitchd.pid)")
		await(t, loop.inForce, "the peer", func(u cluster.Update) bool { return u.Nodes != nil })
		await(t, loop.outcomes, "the repair", func(o Outcome) bool { return o.Err == nil })
		l.sh(tunnelToNine + "; ! ovs-vsctl list-ports sluice0 | grep slcv")
	})
}

func TestPeersOutliveTheirCache(t *testing.T) {
	inNode(t, func(l *lab) {
		t := l.t
		l.sh("ip route add 10.128.9.0/24 via 192.0.2.9") // left by the cluster's last network
		for _, harm := range []string{"rm -r /run/sluice-ovs/sluice0/peers.v1", "sed -i s/nine/none/ /run/sluice-ovs/sluice0/peers.v1/*"} {
			loop := l.runLoop()
			loop.setNodes(t, nine)
			l.sh(tunnelToNine + "; " + harm)
			await(t, loop.outcomes, "the cache's repair", func(o Outcome) bool {
				return strings.Contains(description.Summary(o.Repaired), "copy of the nodes") && l.NewStore().HasPeers(nine)
			})

			loop.stop()
			l.sh(harm + "; ovs-ofctl del-flows sluice0 table=40")
			must(t, Repair(t.Context(), l.Network).Err)
			if found, err := Inspect(t.Context(), l.Network); err != nil || !strings.Contains(fmt.Sprint(found.Advice), "other nodes is gone or damaged") {
				t.Errorf("%s: %v, %q", harm, err, found.Advice)
			}
			l.sh(tunnelToNine)
		}
		l.runLoop().setNodes(t, map[string]model.Peer{})
		l.sh("! (" + tunnelToNine + ")")
	})
}

func TestNodeAtALoopbackAddressIsRefused(t *testing.T) {
	inNode(t, func(l *lab) {
		for address, refused := range map[string]bool{"127.0.0.1": true, "192.0.2.1": false} {
			if err := cluster.CheckPeer(l.Network, model.Peer{Address: netip.MustParseAddr(address), Subnets: l.Config.Subnets}); (err != nil) != refused {
				l.t.Errorf("%s: %v", address, err)
			}
		}
	})
}
