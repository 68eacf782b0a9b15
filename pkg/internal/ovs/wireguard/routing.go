package wireguard

import (
	"errors"
	"fmt"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"go4.org/netipx"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// protocol keeps systemd-networkd from removing our rules and routes, as it does those of any other.
const protocol = unix.RTPROT_KERNEL

func (o Of) table() int { return 0x5c<<24 | int(digest.Of(string(o))&(1<<24-1)) }

// readRoutes takes nil for a device that is gone.
func (o Of) readRoutes(device netlink.Link) (routes []Route, err error) {
	all, err := netlinksafe.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{Table: o.table()}, netlink.RT_FILTER_TABLE)
	if err != nil {
		return nil, fmt.Errorf("listing the routing table %d: %w", o.table(), err)
	}
	for _, r := range all {
		route := Route{Dst: links.Destination(r), Metric: r.Priority, Target: Elsewhere}
		if r.Type == unix.RTN_UNREACHABLE {
			route.Target = Unreachable
		} else if device != nil && r.LinkIndex == device.Attrs().Index {
			route.Target = IntoDevice
		}
		routes = append(routes, route)
	}
	return routes, nil
}

// SetRoutes adds some, each in place of any with the same destination and metric. It goes on past a failure.
func (o Of) SetRoutes(routes []Route) (first error) {
	if len(routes) == 0 {
		return nil
	}
	device, deviceErr := o.link()
	for _, r := range routes {
		route, err := &netlink.Route{Table: o.table(), Dst: netipx.PrefixIPNet(r.Dst), Priority: r.Metric, Protocol: protocol}, error(nil)
		if r.Target == Unreachable {
			route.Type = unix.RTN_UNREACHABLE
		} else if err = deviceErr; err == nil {
			route.LinkIndex = device.Attrs().Index
		}
		if err == nil {
			err = netlink.RouteReplace(route)
		}
		if err != nil && first == nil {
			first = fmt.Errorf("adding the encrypted route to %s: %w", r.Dst, err)
		}
	}
	return first
}

// DeleteRoute undoes [Of.SetRoutes] for one.
func (o Of) DeleteRoute(r Route) error {
	route := &netlink.Route{Table: o.table(), Dst: netipx.PrefixIPNet(r.Dst), Priority: r.Metric, Scope: unix.RT_SCOPE_NOWHERE} // which stands for any
	if err := netlink.RouteDel(route); err != nil && !errors.Is(err, unix.ESRCH) {
		return fmt.Errorf("deleting the encrypted route to %s: %w", r.Dst, err)
	}
	return nil
}

func (o Of) readRules() (rules []Rule, err error) {
	all, err := netlinksafe.RuleListFiltered(netlink.FAMILY_ALL, &netlink.Rule{Table: o.table()}, netlink.RT_FILTER_TABLE)
	if err != nil && !errors.Is(err, unix.EOPNOTSUPP) { // as a kernel with only one table says
		return nil, fmt.Errorf("listing the node's routing rules: %w", err)
	}
	for _, r := range all {
		rule := Rule{IPv6: r.Family == netlink.FAMILY_V6, Priority: r.Priority, Mark: r.Mark}
		if r.Mask != nil {
			rule.Mask = *r.Mask
		}
		rules = append(rules, rule)
	}
	return rules, nil
}

func (o Of) rule(r Rule) *netlink.Rule {
	rule := netlink.NewRule()
	rule.Family, rule.Table, rule.Priority, rule.Mark = netlink.FAMILY_V4, o.table(), r.Priority, r.Mark
	if r.IPv6 {
		rule.Family = netlink.FAMILY_V6
	}
	if r.Mask != 0 {
		rule.Mask = &r.Mask
	}
	return rule
}

// AddRule adds one, unless it is there.
func (o Of) AddRule(r Rule) error {
	rule := o.rule(r)
	rule.Protocol = protocol
	if err := netlink.RuleAdd(rule); err != nil && !errors.Is(err, unix.EEXIST) {
		return fmt.Errorf("adding the routing rule for encryption: %w", err)
	}
	return nil
}

// DeleteRule undoes [Of.AddRule].
func (o Of) DeleteRule(r Rule) error {
	if err := netlink.RuleDel(o.rule(r)); err != nil && !errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("deleting a routing rule for encryption: %w", err)
	}
	return nil
}
