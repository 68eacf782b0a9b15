package bridge

import (
	"fmt"
	"net/netip"
	"strings"
)

// A TunnelRoute is an entry of our own in the switch's routing table, which the
// userspace datapath uses for tunnels.
//
// Older switches ignore the IPv6 source that a flow sets. They take the uplink's
// newest address instead, and pick again whenever the node's routes change. An
// entry that was added by hand keeps the address that was picked then.
type TunnelRoute struct {
	Peer, Gateway, Source netip.Addr
	Link                  string
}

// fixedIn has, for each 3.x series that had the fault, its first release without.
var fixedIn = map[int]int{0: 7, 1: 5, 2: 3, 3: 1}

// IgnoresIPv6Source reports whether the switch needs a [TunnelRoute] for each IPv6 peer.
func (c *Client) IgnoresIPv6Source() (bool, error) {
	text, err := c.command("version")
	if err != nil {
		return false, err
	}
	var major, minor, patch int
	if _, err := fmt.Sscanf(text, "ovs-vswitchd (Open vSwitch) %d.%d.%d", &major, &minor, &patch); err != nil {
		return false, fmt.Errorf("ovs-vswitchd gives its version as %.80q: %w", text, err)
	}
	return (major == 2 && (minor < 17 || patch < 10)) || (major == 3 && patch < fixedIn[minor]), nil
}

// TunnelRoutes returns the entries for single IPv6 addresses that were added by hand.
func (c *Client) TunnelRoutes() (routes []TunnelRoute, err error) {
	text, err := c.command("ovs/route/show")
	for line := range strings.Lines(text) {
		// Such as "User: 2001:db8::2/128 dev br-uplink GW 2001:db8::9 SRC 2001:db8::1".
		values := map[string]string{}
		for words := strings.Fields(line); len(words) >= 2; words = words[2:] {
			values[words[0]] = words[1]
		}
		if peer, err := netip.ParsePrefix(values["User:"]); err == nil && peer.Bits() == 128 {
			r := TunnelRoute{Peer: peer.Addr(), Link: values["dev"]}
			r.Gateway, _ = netip.ParseAddr(values["GW"]) // there may be none
			r.Source, _ = netip.ParseAddr(values["SRC"])
			routes = append(routes, r)
		}
	}
	return routes, err
}

// SetTunnelRoute adds or replaces an entry, whose source the switch picks. None is
// ever deleted, since that stops the switch from receiving tunnels on its link.
func (c *Client) SetTunnelRoute(r TunnelRoute) error {
	args := []string{r.Peer.String() + "/128", r.Link}
	if r.Gateway.IsValid() {
		args = append(args, r.Gateway.String())
	}
	if _, err := c.command("ovs/route/add", args...); err != nil {
		return fmt.Errorf("adding the switch's route to %s: %w", r.Peer, err)
	}
	return nil
}

func (c *Client) command(name string, args ...string) (string, error) {
	control, err := c.control()
	if err != nil {
		return "", err
	}
	defer control.Close()
	return control.Output(name, args...)
}
