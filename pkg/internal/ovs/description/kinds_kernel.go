package description

import (
	"fmt"
	"path"
	"slices"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

// How to compare what is in the kernel.

var interfaces = kind[links.Link]{
	name: KindLink,
	key:  func(l links.Link) string { return l.Name },
	about: func(l links.Link) Difference {
		if id := podNamed(l.Name); id != 0 {
			return Difference{Name: "the veth " + l.Name, Pod: id}
		}
		return Difference{Name: "the gateway interface " + l.Name}
	},
	alterations: func(a *alterations, want, have links.Link) {
		a.note(want.Up != have.Up, "is down")
		has(a, "MAC address", want.MAC.String(), have.MAC.String())
		has(a, "NOARP", want.NoARP, have.NoARP)
		if want.MTU != 0 {
			a.mtu(want.MTU, have.MTU)
		}
	},
}

var softLinks = kind[links.SoftLink]{
	name: KindLink,
	key:  func(l links.SoftLink) string { return l.Name },
	about: func(l links.SoftLink) Difference {
		if id := podNamed(l.Name); id != 0 {
			return Difference{Name: "the pod's end of the veth " + l.Name, Pod: id}
		}
		return Difference{Name: "the gateway interface " + l.Name}
	},
	alterations: func(a *alterations, _, have links.SoftLink) {
		a.note(have.Offloads, "has offloads on, which the switch cannot take")
	},
}

var podMTUs = kind[links.PodMTU]{
	name: KindLink,
	key:  func(m links.PodMTU) string { return m.Veth },
	about: func(m links.PodMTU) Difference {
		// Nothing that a pod does to its own routes may make its node unhealthy.
		return Difference{Name: "the pod at the veth " + m.Veth, Pod: podNamed(m.Veth), Minor: true}
	},
	alterations: func(a *alterations, _, have links.PodMTU) { a.note(have.Unfit != "", have.Unfit) },
}

var sysctls = kind[links.Sysctl]{
	name: KindSysctl,
	key:  func(s links.Sysctl) string { return s.Path },
	about: func(s links.Sysctl) Difference {
		return Difference{
			Name: "the sysctl " + s.Name(), Pod: podNamed(path.Base(path.Dir(s.Path))),
			Minor: s.Optional,
		}
	},
	alterations: func(a *alterations, want, have links.Sysctl) { has(a, "value", want.Value, have.Value) },
}

var addresses = kind[links.Address]{
	name: KindAddress,
	key:  func(a links.Address) string { return fmt.Sprint(a) },
	about: func(a links.Address) Difference {
		return Difference{Name: "the gateway's address " + a.Prefix.String()}
	},
}

var neighbours = kind[links.Neighbour]{
	name: KindNeighbour,
	key:  func(n links.Neighbour) string { return fmt.Sprint(n.Addr, n.MAC == nil) },
	about: func(n links.Neighbour) Difference {
		if n.MAC == nil {
			// One that is left over only draws packets that the bridge then drops.
			return Difference{Name: "the gateway's proxy entry for " + n.Addr.String(), Pod: n.Pod, Minor: n.Pod == 0}
		}
		return Difference{Name: "the gateway's neighbour " + n.Addr.String()}
	},
	alterations: func(a *alterations, want, have links.Neighbour) {
		has(a, "MAC address", want.MAC.String(), have.MAC.String())
	},
}

var routes = kind[links.Route]{
	name:  KindRoute,
	key:   func(r links.Route) string { return r.Dst.String() + " " + strconv.Itoa(r.Metric) },
	about: func(r links.Route) Difference { return Difference{Name: "the node's route to " + r.Dst.String()} },
	alterations: func(a *alterations, want, have links.Route) {
		has(a, "next hop", want.Via, have.Via)
		has(a, "source", want.Source, have.Source)
		a.note(have.Foreign, "has been replaced")
		if want.MTU != have.MTU { // which tells new pods theirs
			a.noteMinor(true, fmt.Sprintf("has MTU %d, not %d", have.MTU, want.MTU))
		}
	},
}

var redirects = kind[links.Redirect]{
	name: KindQdisc,
	key:  func(r links.Redirect) string { return r.Veth },
	about: func(r links.Redirect) Difference {
		return Difference{Name: "the bandwidth limit on " + r.Veth, Pod: podNamed(r.Veth)}
	},
	alterations: func(a *alterations, want, have links.Redirect) { has(a, "device", want.Shaper, have.Shaper) },
}

var chains = kind[firewall.Chain]{
	name: KindNftables,
	key:  func(c firewall.Chain) string { return c.Name },
	about: func(c firewall.Chain) Difference {
		return Difference{Name: "the nftables chain " + c.Name}
	},
	alterations: func(a *alterations, want, have firewall.Chain) {
		has(a, "type", want.Type, have.Type)
		has(a, "hook", want.Hook, have.Hook)
		has(a, "priority", want.Priority, have.Priority)
		a.note(have.Drops, "has the policy drop")
		a.note(have.Dormant, "is dormant")
	},
}

var rules = kind[firewall.Rule]{
	name: KindNftables,
	key:  func(r firewall.Rule) string { return r.Chain + " " + r.Comment },
	about: func(r firewall.Rule) Difference {
		return Difference{Name: fmt.Sprintf("the rule %q of the nftables chain %s", r.Comment, r.Chain)}
	},
	alterations: func(a *alterations, want, have firewall.Rule) {
		a.note(want.Code() != have.Code(), "has been changed")
		a.note(want.After != have.After, "is out of order")
	},
}

var sets = kind[firewall.Set]{
	name:        KindNftables,
	key:         func(s firewall.Set) string { return s.Name },
	about:       func(s firewall.Set) Difference { return Difference{Name: "the nftables set " + s.Name} },
	alterations: func(a *alterations, want, have firewall.Set) { a.note(want != have, "has another type") },
}

var elements = kind[firewall.Element]{
	name: KindNftables,
	key:  func(e firewall.Element) string { return e.Set + " " + e.String() + strconv.FormatBool(e.End) },
	about: func(e firewall.Element) Difference {
		return Difference{Name: fmt.Sprintf("the element %s of the nftables set %s", e, e.Set)}
	},
}

var openings = kind[hostfirewall.Opening]{
	name: KindNftables,
	key:  func(o hostfirewall.Opening) string { return o.String() },
	about: func(o hostfirewall.Opening) Difference {
		return Difference{Name: "the pods' way through " + o.String()}
	},
	alterations: func(a *alterations, want, have hostfirewall.Opening) {
		a.note(!slices.Equal(want.Rules, have.Rules), "has other rules")
		a.noteMinor(have.Early, "comes before a rule of the chain's own")
	},
}
