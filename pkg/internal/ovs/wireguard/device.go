package wireguard

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"
	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Of stands for all of this on the node that goes with the bridge of that name.
type Of string

func (o Of) name() string { return model.WireGuardName(string(o)) }

func (o Of) link() (netlink.Link, error) { return netlink.LinkByName(o.name()) }

// Read returns what the node has. Unless some is expected, it lists the routes only where there is a device or a rule.
func (o Of) Read(expected bool) (s Setup, err error) {
	link, err := o.link()
	if err == nil {
		err = s.readDevice(link)
	}
	if err != nil && !links.IsGone(o.name()) {
		return Setup{}, fmt.Errorf("reading the WireGuard device %s: %w", o.name(), err)
	}
	if s.Rules, err = o.readRules(); err == nil && (expected || len(s.Devices)+len(s.Rules) > 0) {
		s.Routes, err = o.readRoutes(link)
	}
	return s, err
}

func (s *Setup) readDevice(link netlink.Link) error {
	attrs := link.Attrs()
	d := Device{Name: attrs.Name, MTU: attrs.MTU, Up: attrs.Flags&net.FlagUp != 0, Foreign: link.Type() != "wireguard"}
	if s.Devices = []Device{d}; d.Foreign {
		return nil
	}
	addrs, err := netlinksafe.AddrList(link, netlink.FAMILY_ALL)
	if err != nil {
		return err
	}
	for _, a := range addrs {
		s.Addresses = append(s.Addresses, links.Addr(a.IP))
	}
	return withClient(func(c *wgctrl.Client) error {
		read, err := c.Device(d.Name)
		if err != nil {
			return err
		}
		d.Key, d.Port, d.Mark = PrivateKey(read.PrivateKey), read.ListenPort, read.FirewallMark
		s.Devices[0] = d
		for _, p := range read.Peers {
			s.Peers = append(s.Peers, peerOf(p))
		}
		return nil
	})
}

func peerOf(p wgtypes.Peer) Peer {
	peer := Peer{
		Key: model.PublicKey(p.PublicKey), Endpoint: p.Endpoint.AddrPort(), Keepalive: p.PersistentKeepaliveInterval,
		HasPresharedKey: p.PresharedKey != wgtypes.Key{}, LastHandshake: p.LastHandshakeTime,
	}
	for _, allowed := range p.AllowedIPs {
		peer.AllowedIPs = append(peer.AllowedIPs, links.Prefix(&allowed))
	}
	slices.SortFunc(peer.AllowedIPs, netip.Prefix.Compare)
	return peer
}

func withClient(f func(*wgctrl.Client) error) error {
	c, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	return f(c)
}

func (o Of) configure(config wgtypes.Config) error {
	return withClient(func(c *wgctrl.Client) error { return c.ConfigureDevice(o.name(), config) })
}

// SetDevice makes the device, or changes it.
func (o Of) SetDevice(d Device) error {
	if link, err := o.link(); err == nil && link.Type() != "wireguard" {
		_ = netlink.LinkDel(link) // the name is ours, and what follows reports a failure
	}
	link := &netlink.Wireguard{LinkAttrs: netlink.LinkAttrs{Name: o.name(), MTU: d.MTU, TxQLen: -1}}
	err := netlink.LinkAdd(link)
	if errors.Is(err, unix.EEXIST) {
		err = netlink.LinkSetMTU(link, d.MTU)
	}
	if err == nil {
		err = o.configure(wgtypes.Config{PrivateKey: new(wgtypes.Key(d.Key)), ListenPort: &d.Port, FirewallMark: &d.Mark})
	}
	if err == nil {
		err = netlink.LinkSetUp(link)
	}
	if errors.Is(err, unix.EADDRINUSE) {
		return fmt.Errorf("another program has WireGuard's UDP port %d: set wireguardPort on every node", d.Port)
	} else if err != nil {
		return fmt.Errorf("setting up the WireGuard device %s: %w", o.name(), err)
	}
	return nil
}

// DeleteDevice takes its addresses and peers along.
func (o Of) DeleteDevice(Device) error { return links.Delete(o.name()) }

// ChangePeers removes some of the device's peers, and adds or changes others. One that stays keeps its session.
func (o Of) ChangePeers(set, remove []Peer) error {
	var changes []wgtypes.PeerConfig
	for _, p := range remove {
		changes = append(changes, wgtypes.PeerConfig{PublicKey: wgtypes.Key(p.Key), Remove: true})
	}
	for _, p := range set {
		change := wgtypes.PeerConfig{
			PublicKey: wgtypes.Key(p.Key), PresharedKey: &wgtypes.Key{}, Endpoint: net.UDPAddrFromAddrPort(p.Endpoint),
			PersistentKeepaliveInterval: &p.Keepalive, ReplaceAllowedIPs: true,
		}
		for _, allowed := range p.AllowedIPs {
			change.AllowedIPs = append(change.AllowedIPs, *netipx.PrefixIPNet(allowed))
		}
		changes = append(changes, change)
	}
	if len(changes) == 0 {
		return nil
	}
	if err := o.configure(wgtypes.Config{Peers: changes}); err != nil {
		return fmt.Errorf("setting the peers of the WireGuard device %s: %w", o.name(), err)
	}
	return nil
}

// AddAddress gives the device one of the node's addresses.
func (o Of) AddAddress(a netip.Addr) error {
	link, err := o.link()
	if err == nil && a.Is6() { // some nodes start each new link with IPv6 off
		err = links.Sysctl{Path: "net/ipv6/conf/" + o.name() + "/disable_ipv6", Value: "0"}.Set()
	}
	if err == nil {
		err = netlink.AddrAdd(link, &netlink.Addr{IPNet: netipx.AddrIPNet(a), Flags: unix.IFA_F_NOPREFIXROUTE})
	}
	if err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding %s to the WireGuard device: %w", a, err)
	}
	return nil
}

// DeleteAddress undoes [Of.AddAddress], whatever the length of the address's subnet.
func (o Of) DeleteAddress(a netip.Addr) error {
	link, err := o.link()
	if err != nil {
		return err
	}
	addrs, err := netlinksafe.AddrList(link, netlink.FAMILY_ALL)
	if i := slices.IndexFunc(addrs, func(have netlink.Addr) bool { return links.Addr(have.IP) == a }); i >= 0 {
		err = netlink.AddrDel(link, &addrs[i])
	}
	if err != nil {
		return fmt.Errorf("deleting %s from the WireGuard device: %w", a, err)
	}
	return nil
}
