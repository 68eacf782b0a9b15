package reconcile

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"reflect"
	"slices"

	"golang.zx2c4.com/wireguard/wgctrl"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

var device = model.WireGuardName("sluice0")

func (l *lab) withWireGuard(f func(*wgctrl.Client) error) {
	c, err := wgctrl.New()
	must(l.t, err)
	defer func() { _ = c.Close() }()
	must(l.t, f(c))
}

func (l *lab) configureWireGuard(config wgtypes.Config) func() {
	return func() { l.withWireGuard(func(c *wgctrl.Client) error { return c.ConfigureDevice(device, config) }) }
}

// showWireGuard is what wg(8) would show.
func (l *lab) showWireGuard() (text string) {
	l.withWireGuard(func(c *wgctrl.Client) error {
		d, err := c.Device(device)
		if os.IsNotExist(err) {
			return nil
		} else if err != nil {
			return err
		}
		lines := []string{fmt.Sprintln(d.PublicKey, d.ListenPort, d.FirewallMark)}
		for _, p := range d.Peers {
			lines = append(lines, fmt.Sprintln(p.PublicKey, p.PresharedKey, p.Endpoint, p.PersistentKeepaliveInterval, p.AllowedIPs))
		}
		text = fmt.Sprint(slices.Sorted(slices.Values(lines)))
		return nil
	})
	return text
}

func (l *lab) damageWireGuard(element reflect.Value) (d damage) {
	const table = "table $(ip rule list priority 92 | grep -o 'lookup [0-9]*' | cut -c8-)"
	d.view = "(ip -br addr show type wireguard | tr ' ' '\\n'; for ip in 'ip -4' 'ip -6'; do $ip rule; $ip route show table all | grep 'table [0-9]' || true; done) | sort"
	d.more = l.showWireGuard
	switch e := element.Interface().(type) {
	case wireguard.Device:
		d.remove = l.script("ip link delete %s", device)
		d.alter = func() {
			l.configureWireGuard(wgtypes.Config{PrivateKey: &wgtypes.Key{1: 7}, ListenPort: new(7), FirewallMark: new(7)})()
			l.script("ip link set %s down mtu 1300", device)()
		}
	case netip.Addr:
		d.remove, d.stray = l.script("ip addr del %s dev %s", model.Host(e), device), l.script("ip addr add %s/30 dev %s", map[bool]string{true: "203.0.113.1", false: "2001:db9::1"}[e.Is4()], device)
	case wireguard.Peer:
		change := func(p wgtypes.PeerConfig) func() {
			return l.configureWireGuard(wgtypes.Config{Peers: []wgtypes.PeerConfig{p}})
		}
		d.remove, d.stray = change(wgtypes.PeerConfig{PublicKey: wgtypes.Key(e.Key), Remove: true}), change(wgtypes.PeerConfig{PublicKey: wgtypes.Key{7}})
		d.alter = change(wgtypes.PeerConfig{PublicKey: wgtypes.Key(e.Key), PresharedKey: &wgtypes.Key{7}, Endpoint: &net.UDPAddr{IP: net.IPv4(192, 0, 2, 7), Port: 7}, ReplaceAllowedIPs: true})
	case wireguard.Route:
		d.remove = l.script("ip route del %s metric %d %s", e.Dst, e.Metric, table)
		d.alter = l.script("ip route replace %s metric %d dev uplink %s", e.Dst, e.Metric, table)
		d.stray = l.script("ip route add %s metric 7 dev uplink %s", e.Dst, table)
	case wireguard.Rule:
		ip := map[bool]string{true: "ip -6", false: "ip -4"}[e.IPv6]
		d.remove, d.stray = l.script("%s rule del priority 92", ip), l.script("%s rule add priority 93 %s", ip, table)
	default:
		l.t.Fatalf("this test does not know how to damage a %T", e)
	}
	return d
}
