//go:build kernel

package ovs_test

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"testing"

	"golang.org/x/sync/errgroup"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestEncryptionGoesOnAndOffWithNoPacketLost(t *testing.T) {
	t.Parallel()
	c := startWithNodes(t, "off")
	web, db, other := c.run(1, "shop", "web", "app=web"), c.run(2, "bank", "db", "app=db"), c.run(1, "zoo", "other", "")
	c.webToDB()
	c.sync()
	var streams errgroup.Group
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	for _, to := range []netip.Addr{db.Addr(v4), serviceOf(db.Addr(v6))} {
		conn, err := dial(web, "udp", netip.AddrPortFrom(to, echoPort))
		must(t, errors.Join(err, echo(conn, 100)))
		streams.Go(func() error { return keepEchoing(ctx, conn) })
	}

	wire := overhear(t, c.lan)
	for _, mode := range []string{"allow", "prefer", "wireguard", "prefer", "allow", "off"} {
		for i, a := range c.agents {
			c.configure(i, mode)
			a.awaitStatus()
			talk(t, web, db.Addr(v4), web.Addr(v4)) // in packets of the MTU that it had before
			talk(t, other, serviceOf(other.Addr(v4)), hairpin[v4])
		}
		for _, a := range c.agents {
			if mode != "off" {
				a.awaitStatus("had its last handshake")
			}
		}
		if mode == "wireguard" { // so they are new, beside old ones
			for i, p := range []*kubePod{c.run(1, "bank", "near", "app=db"), c.run(2, "bank", "far", "app=db")} {
				c.sync()
				talkUDP(t, web, p.Addr(i), 4000)
			}
		}
		wire.forget()
		trial := c.trial().between(web, db, echoPort, true)
		trial.send(sendUDP, other, netip.AddrPortFrom(db.Addr(v4), echoPort), db.ear, false)
		trial.check()
		if mode == "allow" || mode == "off" {
			wire.await("from shop/web")
		} else {
			c.lan.heardNothing(wire, c.sites[0])
		}
		if mode == "prefer" { // so the same packet's silence with "wireguard" means something
			forgeTunnel(t, c.sites[1], lanAddr(1, v4), other.Pod, "plain")
			other.ear.await("plain")
			other.ear.forget()
		}
	}
	stop()
	must(t, streams.Wait())
	for _, s := range c.sites {
		s.sh("! ip link | grep slcw && ! ip rule | grep fwmark && ! ip route show table all | grep 'unreachable 192' && ! nft list ruleset | grep crypted")
	}
}

func TestEncryptionFollowsTheNodesKeys(t *testing.T) {
	t.Parallel()
	c := startWithNodes(t, "wireguard")
	near, far := c.run(1, "shop", "near", ""), c.run(2, "shop", "far", "")
	first, wire := c.agents[0], overhear(t, c.lan)
	talk(t, near, far.Addr(v4), near.Addr(v4))

	key := c.sites[1].newKey()
	rig.Eventually(t, "a handshake with the new key", func() error {
		if peers := first.encryptionStatus().Peers; len(peers) != 1 || peers[0].Node != "node2" || peers[0].PublicKey != key || peers[0].LastHandshake.IsZero() {
			return fmt.Errorf("the peers are %+v", peers)
		}
		return nil
	})
	talk(t, near, far.Addr(v6), near.Addr(v6))
	listen(t, c.sites[1], probePort).await(sendUDP(t, near, netip.AddrPortFrom(lanAddr(2, v6), probePort), "to its other address"))

	closed, atPeer := c.run(1, "bank", "closed", ""), listen(t, c.sites[1], probePort+1)
	c.policy("bank", "closed", denyAll)
	c.sync()
	sendUDP(t, closed, netip.AddrPortFrom(lanAddr(2, v4), probePort+1), forbidden)
	atPeer.await(sendUDP(t, near, netip.AddrPortFrom(lanAddr(2, v4), probePort+1), "to its first address"))
	atPeer.heardNothingForbidden()

	// One that names another's key cuts only itself off, and one with none gets nothing in the clear.
	c.Put("nodes", nodeObject(3, key))
	c.Put("nodes", nodeObject(4, "no key"))
	first.awaitStatus("node3 (192.0.2.3) has the same key", "node4 (192.0.2.4) has no public key")
	probe(t, near, netip.MustParseAddr("10.128.4.2"), "to a node with no key")
	c.Delete("nodes", nodeObject(3, key))
	c.Put("nodes", nodeObject(4, c.lan.join(4, true).newKey()))
	first.awaitStatus("node4 (192.0.2.4) has had no handshake")
	c.Delete("nodes", nodeObject(4, ""))
	talk(t, near, far.Addr(v4), near.Addr(v4))

	// The node that this one has replaced is still listed, at the same address.
	replaced := nodeObject(0, c.lan.join(5, true).newKey())
	replaced.Status, replaced.CreationTimestamp = nodeObject(2, "").Status, metav1.Unix(1, 0)
	c.Put("nodes", replaced)
	first.awaitStatus("node0 (192.0.2.2) has no public key")
	talk(t, near, far.Addr(v4), near.Addr(v4))
	c.Delete("nodes", replaced)

	// A reboot leaves only the key.
	c.agents[1].stop()
	must(t, far.Remove())
	c.sites[1].kill(node.VSwitchd, node.OVSDBServer)
	c.sites[1].sh("nft flush ruleset; ip link delete %s; ip rule delete priority 92; ovs-dpctl del-dp ovs-system; rm -r /run/sluice-ovs /run/openvswitch", device)
	must(t, os.Remove(c.sites[1].Path(node.Database)))
	c.sites[1].start(node.OVSDBServer, node.VSwitchd)
	c.agents[1].start(rig.BinDir())
	far = c.run(2, "shop", "next", "")
	awaitPing(t, near, far.Addr(v4))
	c.lan.heardNothing(wire, c.sites[0])

	// The node that is removed does not hear of it, and goes on with its key.
	c.agents[1].stop()
	c.Delete("nodes", nodeObject(2, key))
	rig.Eventually(t, "the peer to go", func() error {
		if peers := first.encryptionStatus().Peers; len(peers) > 0 {
			return fmt.Errorf("the peers are %+v", peers)
		}
		return nil
	})
	first.awaitStatus()
	own := listen(t, c.sites[0], probePort)
	probe(t, far, near.Addr(v4), forbidden)
	sendUDP(t, far, netip.AddrPortFrom(lanAddr(1, v4), probePort), forbidden)
	own.await(sendUDP(t, c.sites[1], netip.AddrPortFrom(lanAddr(1, v4), probePort), "the node's own"))
	near.ear.await(probe(t, c.sites[0], near.Addr(v4), "from its node")...)
	own.heardNothingForbidden()
	near.ear.heardNothingForbidden()
}
