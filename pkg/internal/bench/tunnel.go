package bench

import (
	"context"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

// A tunnel is what carries pods' packets between the two nodes of a topology.
type tunnel int

const (
	plainRoutes tunnel = iota
	overVXLAN
	overWireGuard // which for Sluice has VXLAN inside
)

// podMTU is what fits in a bare tunnel over Ethernet.
func (t tunnel) podMTU() int {
	return map[tunnel]int{plainRoutes: 1500, overVXLAN: 1450, overWireGuard: 1440}[t]
}

// keyOf returns a node's. It protects nothing, since the nodes have no other network.
func keyOf(number int) wgtypes.Key { return wgtypes.Key{1: byte(number)} }

// script runs each line as a command. $N stands for the node's number, and $OTHER for the other one's.
func (st *stage) script(ctx context.Context, script string, number int) error {
	for line := range strings.Lines(strings.NewReplacer("$N", fmt.Sprint(number), "$OTHER", fmt.Sprint(3-number)).Replace(script)) {
		words := strings.Fields(line)
		if _, err := st.Run(ctx, words[0], words[1:]...); err != nil {
			return err
		}
	}
	return nil
}

// connect gives a node its address, and its way to the other one's pods.
func (t topology) connect(ctx context.Context, s Settings, st *stage, number int) error {
	uplink := "ip link set uplink up\n ip address add 192.0.2.$N/24 dev uplink"
	if !t.bridge && s.Datapath == ovsconfig.Userspace {
		uplink = `ip link set uplink arp off up
			ovs-vsctl add-br br-uplink -- set Bridge br-uplink datapath_type=netdev -- add-port br-uplink uplink
			ip link set br-uplink up
			ip address add 192.0.2.$N/24 dev br-uplink`
	}
	switch err := st.script(ctx, uplink, number); {
	case err != nil:
		return err
	case !t.bridge:
		file := st.Path(wireguard.Of(ovsconfig.DefaultBridge).KeyFile())
		if err := os.MkdirAll(filepath.Dir(file), 0o700); err != nil {
			return err
		}
		return os.WriteFile(file, []byte(keyOf(number).String()), 0o600)
	case t.tunnel == plainRoutes:
		return st.script(ctx, "ip route add 10.128.$OTHER.0/24 via 192.0.2.$OTHER", number)
	case t.tunnel == overVXLAN:
		return st.script(ctx, `ip link add tunnel up type vxlan id 1 dstport 4789 local 192.0.2.$N remote 192.0.2.$OTHER dev uplink udpcsum
			ip address add 198.51.100.$N/24 dev tunnel
			ip route add 10.128.$OTHER.0/24 via 198.51.100.$OTHER`, number)
	}
	if err := st.script(ctx, `ip link add tunnel up mtu 1440 type wireguard
		ip address add 198.51.100.$N/24 dev tunnel
		ip route add 10.128.$OTHER.0/24 dev tunnel`, number); err != nil {
		return err
	}
	return st.Do(func() error { return setUpWireGuard(number) })
}

func setUpWireGuard(number int) error {
	c, err := wgctrl.New()
	if err != nil {
		return err
	}
	defer func() { _ = c.Close() }()
	const port = 51820
	other := 3 - number
	return c.ConfigureDevice("tunnel", wgtypes.Config{PrivateKey: new(keyOf(number)), ListenPort: new(port), Peers: []wgtypes.PeerConfig{{
		PublicKey: keyOf(other).PublicKey(), Endpoint: &net.UDPAddr{IP: net.IPv4(192, 0, 2, byte(other)), Port: port},
		AllowedIPs: []net.IPNet{{IP: net.IP{10, 128, byte(other), 0}, Mask: net.CIDRMask(24, 32)}},
	}}})
}
