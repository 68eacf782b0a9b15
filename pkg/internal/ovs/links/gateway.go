package links

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Gateway is the bridge's own interface, through which the node meets pods.
type Gateway struct{ link netlink.Link }

// ErrNoGateway is in the error of [FindGateway] for an interface that is not there.
var ErrNoGateway = errors.New("is gone")

// FindGateway looks up the interface of a bridge.
func FindGateway(bridge string) (Gateway, error) {
	link, err := netlink.LinkByName(bridge)
	if isMissing(err) {
		return Gateway{}, fmt.Errorf("the gateway interface %s %w", bridge, ErrNoGateway)
	}
	return Gateway{link}, err
}

// MTU returns the gateway's.
func (g Gateway) MTU() int { return g.link.Attrs().MTU }

// Kind returns the type of the link, as ip-link(8) names it.
func (g Gateway) Kind() string { return g.link.Type() }

func (g Gateway) index() int { return g.link.Attrs().Index }

// An Address is one of the gateway's.
type Address struct {
	Prefix netip.Prefix
	Ours   bool // it was added as Sluice adds them, with no route of its own
}

// A Neighbour is a permanent one of the gateway, or with no MAC an address for which the gateway answers solicitations.
type Neighbour struct {
	Addr netip.Addr
	MAC  net.HardwareAddr
	Pod  model.ID // whose address that is, if known
}

// Addresses returns the gateway's, but for link-local IPv6 ones.
func (g Gateway) Addresses() ([]Address, error) {
	all, err := netlinksafe.AddrList(g.link, netlink.FAMILY_ALL)
	if err != nil {
		return nil, fmt.Errorf("listing the gateway's addresses: %w", err)
	}
	var addresses []Address
	for _, a := range all {
		if p := Prefix(a.IPNet); p.Addr().Is4() || !p.Addr().IsLinkLocalUnicast() {
			addresses = append(addresses, Address{Prefix: p, Ours: a.Flags&unix.IFA_F_NOPREFIXROUTE != 0})
		}
	}
	return addresses, nil
}

// AddAddress returns once the node takes in packets for the address.
func (g Gateway) AddAddress(ctx context.Context, a Address) error {
	if err := netlink.AddrAdd(g.link, address(a.Prefix)); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding %s to the gateway: %w", a.Prefix, err)
	}
	return await(ctx, func() error { return checkLocal(&netlink.Handle{}, a.Prefix.Addr()) })
}

// DeleteAddress may take routes along, and other addresses of the same subnet.
func (g Gateway) DeleteAddress(a Address) error {
	if err := netlink.AddrDel(g.link, &netlink.Addr{IPNet: netipx.PrefixIPNet(a.Prefix)}); err != nil && !errors.Is(err, unix.EADDRNOTAVAIL) {
		return fmt.Errorf("deleting %s from the gateway: %w", a.Prefix, err)
	}
	return nil
}

// Neighbours returns the gateway's, but for those that the kernel has learnt.
func (g Gateway) Neighbours() ([]Neighbour, error) {
	all, err := netlink.NeighList(g.index(), netlink.FAMILY_ALL)
	proxies, proxyErr := netlink.NeighProxyList(g.index(), netlink.FAMILY_V6)
	for _, err := range []error{err, proxyErr} {
		if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) { // one that is missed is set again
			return nil, fmt.Errorf("listing the gateway's neighbours: %w", err)
		}
	}
	var neighbours []Neighbour
	for _, n := range all {
		if n.State&netlink.NUD_PERMANENT != 0 && n.IP != nil {
			neighbours = append(neighbours, Neighbour{Addr: Addr(n.IP), MAC: n.HardwareAddr})
		}
	}
	for _, n := range proxies {
		neighbours = append(neighbours, Neighbour{Addr: Addr(n.IP)})
	}
	return neighbours, nil
}

// A permanent neighbour never needs resolving, and does not count against the kernel's machine-wide limit.
func (n Neighbour) on(link netlink.Link) *netlink.Neigh {
	entry := &netlink.Neigh{LinkIndex: link.Attrs().Index, State: netlink.NUD_PERMANENT, IP: n.Addr.AsSlice(), HardwareAddr: n.MAC}
	if n.MAC == nil {
		entry.Flags = netlink.NTF_PROXY
	}
	return entry
}

// SetNeighbour adds a neighbour, or changes it.
func (g Gateway) SetNeighbour(n Neighbour) error {
	if err := netlink.NeighSet(n.on(g.link)); err != nil {
		return fmt.Errorf("setting the gateway's neighbour %s: %w", n.Addr, err)
	}
	return nil
}

// DeleteNeighbour undoes [Gateway.SetNeighbour].
func (g Gateway) DeleteNeighbour(n Neighbour) error {
	if err := netlink.NeighDel(n.on(g.link)); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("deleting the gateway's neighbour %s: %w", n.Addr, err)
	}
	return nil
}
