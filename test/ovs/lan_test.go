package ovs_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/safchain/ethtool"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// outside is the number of the host that is no node. It has no route to any pod.
const outside = 100

// lanMTU is not Ethernet's, so that a pod's can only have come from the uplink.
const lanMTU = 1480

func lanAddr(number, family int) netip.Addr {
	return netip.MustParseAddr(fmt.Sprint([]string{"192.0.2.", "2001:db8::"}[family], number))
}

// A lan is the outside host, and the network between it and the nodes.
type lan struct {
	*rig.Node
	t       *testing.T
	newNode func(t *testing.T, number int) *site
}

func newLAN(t *testing.T) *lan {
	t.Helper()
	l := &lan{Node: rig.NewNode(t, node.Options{}), t: t, newNode: newNode}
	must(t, l.Do(func() error {
		// With a MAC of its own, the bridge does not take that of each new port.
		attrs := netlink.LinkAttrs{Name: "lan", MTU: lanMTU, HardwareAddr: net.HardwareAddr{2, 0, 0, 0, 0, outside}}
		if err := netlink.LinkAdd(&netlink.Bridge{LinkAttrs: attrs, MulticastSnooping: new(false)}); err != nil {
			return err
		}
		return configure("lan", outside)
	}))
	return l
}

// configure brings a link of the calling thread's namespace onto the LAN.
func configure(name string, number int) error {
	link, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	errs := []error{os.WriteFile("/proc/sys/net/ipv6/conf/"+name+"/accept_dad", []byte("0"), 0), netlink.LinkSetUp(link)}
	for family, bits := range []int{24, 64} {
		addr := lanAddr(number, family)
		prefix := &net.IPNet{IP: addr.AsSlice(), Mask: net.CIDRMask(bits, addr.BitLen())}
		errs = append(errs, netlink.AddrAdd(link, &netlink.Addr{IPNet: prefix, Flags: unix.IFA_F_NODAD}))
		if number != outside {
			errs = append(errs, netlink.RouteAdd(&netlink.Route{LinkIndex: link.Attrs().Index, Gw: lanAddr(outside, family).AsSlice()}))
		}
	}
	return errors.Join(errs...)
}

// join starts a node on the LAN. For tunnels, the userspace datapath needs the
// uplink in a bridge.
func (l *lan) join(number int, tunnels bool) *site {
	l.t.Helper()
	s := l.newNode(l.t, number)
	space, err := os.Open(s.NetNS())
	must(l.t, err)
	defer func() { _ = space.Close() }()
	must(l.t, l.Do(func() error { return plug(fmt.Sprint("node", number), space) }))
	uplink := "uplink"
	if tunnels && userspace {
		uplink = "br-uplink"
		s.sh(`echo 1 >/proc/sys/net/ipv6/conf/uplink/disable_ipv6; ip link set uplink arp off up
			ovs-vsctl add-br br-uplink -- set bridge br-uplink datapath_type=netdev -- add-port br-uplink uplink`)
	}
	must(l.t, s.Do(func() error { return configure(uplink, number) }))
	for _, family := range families {
		awaitPing(l.t, s, lanAddr(outside, family))
	}
	return s
}

func plug(name string, space *os.File) error {
	bridge, err := netlink.LinkByName("lan")
	if err != nil {
		return err
	}
	veth := netlink.NewVeth(netlink.LinkAttrs{Name: name, MTU: lanMTU, MasterIndex: bridge.Attrs().Index, Flags: net.FlagUp, TxQLen: -1})
	veth.PeerName, veth.PeerNamespace = "uplink", netlink.NsFd(space.Fd())
	if err := netlink.LinkAdd(veth); err != nil {
		return err
	}
	return noChecksumOffload(name)
}

// noChecksumOffload makes a link's frames arrive with their checksums filled in, as on a wire.
func noChecksumOffload(name string) error { return setChecksumOffload(name, false) }

func setChecksumOffload(name string, on bool) error {
	tool, err := ethtool.NewEthtool()
	if err != nil {
		return err
	}
	defer tool.Close()
	return tool.Change(name, map[string]bool{"tx-checksum-ip-generic": on})
}

// routeServices sends the outside host's packets for any service to one node.
func (l *lan) routeServices(number int) {
	for family, services := range []string{"10.96.0.0/16", "fd60::/16"} {
		l.Must("ip", "route", "add", services, "via", lanAddr(number, family).String())
	}
}

// cluster starts nodes 1 to n, with tunnels over one family. All get the same
// list of peers.
func (l *lan) cluster(n, underlay int, k keys, chained ...string) []*site {
	l.t.Helper()
	var peers []string
	for number := 1; number <= n; number++ {
		peers = append(peers, fmt.Sprintf(`{"address": "%s", "subnets": %s}`, lanAddr(number, underlay), subnetsOf(number)))
	}
	k["peers"] = "[" + strings.Join(peers, ",") + "]"
	var sites []*site
	for number := 1; number <= n; number++ {
		sites = append(sites, l.join(number, true).wrapped(k, chained...))
	}
	return sites
}

// resolve waits until each node's tunnel reaches the others, which must have
// their bridges by now. The userspace datapath drops what it sends before that.
func resolve(t *testing.T, sites []*site) {
	t.Helper()
	for _, from := range sites {
		for _, to := range sites {
			awaitPing(t, from, netip.AddrFrom4([4]byte{10, 128, byte(to.number), 1}))
		}
	}
}

type pinger interface {
	Ping(context.Context, netip.Addr) error
}

// awaitPing pings until there is a reply.
func awaitPing(t *testing.T, from pinger, to netip.Addr) {
	t.Helper()
	limit := 10 * time.Millisecond
	rig.Eventually(t, "a reply", func() error {
		limit = min(limit+limit/4, 2*time.Second)
		ctx, cancel := context.WithTimeout(t.Context(), limit)
		defer cancel()
		return from.Ping(ctx, to)
	})
}
