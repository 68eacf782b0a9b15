package description

import (
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wireguard"
)

// A Difference is one element that is not as described.
type Difference struct {
	Kind    string // such as "flow" or "route"; one of [Kinds]
	Name    string // such as "the node's route to 10.128.2.0/23"
	Problem string // such as "is gone"
	Stray   bool   // it is there, and should not be
	Pod     model.ID
	// Minor is true if no running pod loses traffic or isolation by it.
	Minor  bool
	Policy bool // it is in the part of [OfPolicies]
}

func (d Difference) String() string { return d.Name + " " + d.Problem }

// Summary names the first few differences of each kind, and counts the rest.
func Summary(differences []Difference) string {
	const named = 3
	var parts []string
	counts, unnamed := map[string]int{}, 0
	for _, d := range differences {
		if counts[d.Kind]++; counts[d.Kind] <= named {
			parts = append(parts, d.String())
		} else {
			unnamed++
		}
	}
	if unnamed > 0 {
		parts = append(parts, fmt.Sprintf("%d more differ", unnamed))
	}
	return strings.Join(parts, "; ")
}

// A Change is how the elements of one type differ.
type Change[T Element] struct {
	Set    []T // as they should be: those that are missing or altered
	Was    []T // the altered ones as they are
	Remove []T // the strays
}

// Empty reports whether nothing differs.
func (c Change[T]) Empty() bool { return len(c.Set)+len(c.Remove) == 0 }

// A TableChange is how an nftables table differs.
type TableChange struct {
	Differs  bool
	Elements Change[firewall.Element]
}

func compareTables(want, have firewall.Table, all *[]Difference) (c TableChange) {
	before := len(*all)
	chains.compare(want.Chains, have.Chains, all)
	rules.compare(want.Rules, have.Rules, all)
	sets.compare(want.Sets, have.Sets, all)
	c.Elements = elements.compare(want.Elements, have.Elements, all)
	c.Differs = len(*all) > before
	return c
}

// A Delta is how a node differs from its description.
type Delta struct {
	Differences []Difference

	Settings                 Change[bridge.Settings]
	Ports                    Change[bridge.Port]
	Listeners                Change[string]
	Timeouts                 Change[bridge.Timeouts]
	Flows                    Change[openflow.Flow]
	TunnelRoutes             Change[bridge.TunnelRoute]
	Links                    Change[links.Link]
	SoftLinks                Change[links.SoftLink]
	PodMTUs                  Change[links.PodMTU]
	Sysctls                  Change[links.Sysctl]
	Addresses                Change[links.Address]
	Neighbours               Change[links.Neighbour]
	Routes                   Change[links.Route]
	Redirects                Change[links.Redirect]
	Firewall, PolicyFirewall TableChange
	Openings                 Change[hostfirewall.Opening]
	WireGuard                WireGuardChange
	Leases                   Change[Lease]
	Records                  Change[Record]
}

// Compare returns the difference between what a node should have and what it has.
func Compare(want, have Node) Delta {
	var all []Difference
	d := Delta{
		Settings:     settings.compare(want.Settings, have.Settings, &all),
		Ports:        ports.compare(want.Ports, have.Ports, &all),
		Listeners:    listeners.compare(want.Listeners, have.Listeners, &all),
		Timeouts:     timeouts.compare(want.Timeouts, have.Timeouts, &all),
		Flows:        flows.compare(want.Flows, have.Flows, &all),
		TunnelRoutes: tunnelRoutes.compare(want.TunnelRoutes, have.TunnelRoutes, &all),
		Links:        interfaces.compare(want.Links, have.Links, &all),
		SoftLinks:    softLinks.compare(want.SoftLinks, have.SoftLinks, &all),
		PodMTUs:      podMTUs.compare(want.PodMTUs, have.PodMTUs, &all),
		Sysctls:      sysctls.compare(want.Sysctls, have.Sysctls, &all),
		Addresses:    addresses.compare(want.Addresses, have.Addresses, &all),
		Neighbours:   neighbours.compare(want.Neighbours, have.Neighbours, &all),
		Routes:       routes.compare(want.Routes, have.Routes, &all),
		Redirects:    redirects.compare(want.Redirects, have.Redirects, &all),
		Firewall:     compareTables(want.Firewall, have.Firewall, &all),
		WireGuard:    compareWireGuard(want.WireGuard, have.WireGuard, &all),
		Leases:       leases.compare(want.Leases, have.Leases, &all),
		Records:      records.compare(want.Records, have.Records, &all),
	}
	before := len(all)
	d.Openings = openings.compare(want.Openings, have.Openings, &all)
	for i := range all[before:] {
		all[before+i].Minor = all[before+i].Stray // no pod loses anything by one too many
	}
	others := len(all)
	d.PolicyFirewall = compareTables(want.PolicyFirewall, have.PolicyFirewall, &all)
	for i := range all[others:] {
		all[others+i].Policy = true
	}
	d.Differences = all
	return d
}

// An Element is one thing that a node has.
type Element interface {
	bridge.Settings | bridge.Port | string | bridge.Timeouts | openflow.Flow | bridge.TunnelRoute |
		links.Link | links.SoftLink | links.PodMTU | links.Sysctl | links.Address | links.Neighbour | links.Route | links.Redirect |
		firewall.Chain | firewall.Rule | firewall.Set | firewall.Element | hostfirewall.Opening | Lease | Record |
		wireguard.Device | netip.Addr | wireguard.Peer | wireguard.Route | wireguard.Rule
}

// A kind says how to compare elements of one type.
type kind[T Element] struct {
	name string
	// key is equal for two elements that the node can have only one of.
	key func(T) string
	// about fills in the Name, Pod and Minor of an element's difference.
	about func(T) Difference
	// alterations, if there is such a thing, notes each way in which two with one key differ.
	alterations func(a *alterations, want, have T)
}

func (k kind[T]) compare(want, have []T, all *[]Difference) (c Change[T]) {
	note := func(e T, problem string, adjust func(*Difference)) {
		d := k.about(e)
		d.Kind, d.Problem = k.name, problem
		adjust(&d)
		*all = append(*all, d)
	}
	index := make(map[string]int, len(have))
	for i, e := range slices.Backward(have) {
		index[k.key(e)] = i
	}
	matched := make([]bool, len(have))
	for _, e := range want {
		i, there := index[k.key(e)]
		if !there {
			c.Set = append(c.Set, e)
			note(e, "is gone", func(*Difference) {})
			continue
		}
		matched[i] = true
		var a alterations
		if k.alterations != nil {
			k.alterations(&a, e, have[i])
		}
		if len(a.problems) > 0 {
			c.Set, c.Was = append(c.Set, e), append(c.Was, have[i])
			note(e, strings.Join(a.problems, ", and "), func(d *Difference) { d.Minor = d.Minor || !a.major })
		}
	}
	for i, e := range have {
		if !matched[i] {
			c.Remove = append(c.Remove, e)
			note(e, "does not belong there", func(d *Difference) { d.Stray = true })
		}
	}
	return c
}

type alterations struct {
	problems []string
	major    bool
}

// note notes a problem that may cost a running pod its traffic or isolation.
func (a *alterations) note(differs bool, problem string) {
	if differs {
		a.problems, a.major = append(a.problems, problem), true
	}
}

func (a *alterations) noteMinor(differs bool, problem string) {
	if differs {
		a.problems = append(a.problems, problem)
	}
}

// has notes a value that differs, as in "has number 77, not 32768".
func has[V comparable](a *alterations, label string, want, have V) {
	if want != have {
		a.note(true, fmt.Sprintf("has %s %s, not %s", label, shown(have), shown(want)))
	}
}

func shown[V comparable](v V) string {
	if text := fmt.Sprint(v); text != "" && text != "invalid IP" {
		return text
	}
	return "none"
}

// mtu allows for one that is larger than it need be, as it is once the last pod with a larger one has left.
func (a *alterations) mtu(want, have int) {
	if have > want {
		a.noteMinor(true, fmt.Sprintf("has MTU %d, not %d", have, want))
	} else {
		has(a, "MTU", want, have)
	}
}
