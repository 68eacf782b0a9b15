package reconcile

import (
	"fmt"
	"math/rand/v2"
	"reflect"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

func (l *lab) damageKernel(element reflect.Value, random *rand.Rand) (d damage) {
	switch e := element.Interface().(type) {
	case links.Link:
		// A veth with no record is reported and not removed; test/ovs has that.
		d.view = fmt.Sprintf(`cd /sys/class/net/%s && grep '' address mtu && ip -o link show %[1]s | grep -oE '[<,](UP|NOARP)\b' || true`, e.Name)
		d.alter = l.script("ip link set %s down address 02:00:00:00:00:01 arp %s", e.Name, map[bool]string{true: "on mtu 1300", false: "off"}[e.NoARP])
		if e.Name != "sluice0" {
			d.reportedAs, d.remove = e.Name, l.script("ip link delete %s", e.Name)
			d.replace = func() {
				if links.IsGone(e.Name) {
					l.addPod()
				}
			}
		} else if datapath == "netdev" { // the kernel's datapath does not let go of its interface
			d.remove = l.script("ip link delete sluice0")
		}
	case links.Sysctl:
		d.view = "cat /proc/sys/" + e.Path
		d.alter = l.script("echo %s >/proc/sys/%s", map[bool]string{true: "1", false: "0"}[e.Value == "0"], e.Path)
	case links.Address:
		d.view = "ip -br addr show dev sluice0 scope global | tr ' ' '\n' | sort"
		d.remove = l.script("ip addr del %s dev sluice0", e.Prefix)
		d.alter = l.script("ip addr del %s dev sluice0; ip addr add %s/%d dev sluice0", e.Prefix, e.Prefix.Addr(), e.Prefix.Bits()-1)
		d.stray = l.script("ip addr add %s/%d dev sluice0", e.Prefix.Addr().Next(), e.Prefix.Bits())
	case links.Neighbour:
		d.view = "(ip neigh show dev sluice0 nud permanent; ip neigh show proxy) | sort"
		if e.MAC == nil {
			d.remove, d.stray = l.script("ip neigh del proxy %s dev sluice0", e.Addr), l.script("ip neigh add proxy %s dev sluice0", e.Addr.Next())
			break
		}
		d.remove = l.script("ip neigh del %s dev sluice0", e.Addr)
		d.alter = l.script("ip neigh change %s dev sluice0 lladdr 02:00:00:00:00:01 nud permanent", e.Addr)
		d.stray = l.script("ip neigh add %s dev sluice0 lladdr %s nud permanent", e.Addr.Next(), e.MAC)
	case links.Route:
		d.view = "(ip route; ip -6 route) | grep -v fe80::/64 | sort"
		d.remove = l.script("ip route del %s", e.Dst)
		d.alter = l.script("ip route replace %s dev %s", e.Dst, oneOf(random, "sluice0", "uplink"))
		d.stray = l.script("ip route add %s dev sluice0", oneOf(random, e.Dst.Addr().Next().Next().String(), fmt.Sprint(e.Dst, " metric 7")))
	case links.Redirect:
		// Other filters there are not ours, and the switch removes them.
		d.view = fmt.Sprintf("tc filter show dev %s ingress | grep -o 'Redirect to device [a-z0-9]*' | sort -u", e.Veth)
		d.remove = l.script("tc qdisc del dev %s ingress", e.Veth)
		d.alter = l.script("tc filter del dev %s ingress; tc filter add dev %[1]s ingress prio 1 protocol all u32 match u32 0 0 action mirred egress redirect dev decoy", e.Veth)
	default:
		return l.damageWireGuard(element)
	}
	return d
}
