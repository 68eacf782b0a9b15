package reconcile

import (
	"fmt"
	"net/netip"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// advise adds what is wrong around the bridge, and is not ours to change.
func (s node) advise(v snapshot, i *Inspection) {
	isOwn := func(subnet netip.Prefix) bool {
		return slices.ContainsFunc(v.want.Addresses, func(a links.Address) bool { return a.Prefix.Overlaps(subnet) })
	}
	for _, clash := range links.Clashes(v.routes, destinations(v.want.Routes)) {
		if clash.Shadows {
			i.Differences = append(i.Differences, description.Difference{
				Kind: description.KindRoute, Name: clash.With, Problem: fmt.Sprintf("takes traffic from the pods in %s: remove it", clash.Subnet), Stray: true,
			})
		} else if isOwn(clash.Subnet) {
			i.Advice = append(i.Advice, fmt.Sprintf("the pod subnet %v: drain the node, and give it another", clash))
		}
	}
	if v.policiesLost && v.isolates {
		i.Differences = append(i.Differences, description.Difference{
			Kind: description.KindRecord, Name: "the state folder's copy of the policies", Policy: true,
			Problem: "is gone, damaged or outdated, so only sluice-agent can repair them: look in its log",
		})
	}
	if v.rows.Waits {
		i.Differences = append(i.Differences, description.Difference{
			Kind: description.KindBridge, Name: "the switch's flow-restore-wait",
			Problem: "is set, which stops all new connections: if it stays so, run ovs-vsctl remove Open_vSwitch . other_config flow-restore-wait",
		})
	}
	if len(v.rows.Settings) > 0 && v.gateway != (links.Gateway{}) {
		if i.DatapathErr = s.CheckUpcalls(); i.DatapathErr != nil {
			i.Differences = append(i.Differences, description.Difference{Kind: description.KindBridge, Name: "the datapath", Problem: "does not work: " + i.DatapathErr.Error()})
		}
	}
	if v.peersLost {
		i.Advice = append(i.Advice, "the state folder's list of other nodes is gone or damaged, so their tunnels cannot be repaired: sluice-agent restores it from Kubernetes")
	}
	s.adviseOnOffloads(v, i)
	for _, have := range v.have.PodMTUs {
		if m := v.memberNamed(have.Veth); have.Outdated && have.Unknown != "" && !m.busy {
			i.Advice = append(i.Advice, fmt.Sprintf("the pod at %s may lose large packets, since it cannot follow a change of the MTU (%s): delete the pod", m.pod.Addrs()[0], have.Unknown))
		}
	}
	in := v.inputs
	if fits := description.TunnelsOf(in.Peers, in.Uplinks, in.NodeAddress, nil).MTU; fits != 0 && s.Config.MTU > fits {
		i.Advice = append(i.Advice, fmt.Sprintf(`"mtu" is %d, but only %d fits the tunnel to some peer: lower it, or leave it out`, s.Config.MTU, fits))
	}
}

// adviseOnOffloads adds what no repair can put right.
func (s node) adviseOnOffloads(v snapshot, i *Inspection) {
	for _, l := range v.have.SoftLinks {
		if id, _ := model.ParseName(l.Name); l.Unknown != "" && !v.member(id).busy {
			i.Differences = append(i.Differences, description.Difference{
				Kind: description.KindLink, Name: "the far end of " + l.Name, Pod: id,
				Problem: "may have offloads on, which the switch cannot take, and is out of reach (" + l.Unknown + "): delete the pod",
			})
		}
	}
	switch tso := v.inputs.TSO; {
	case !s.Userspace() || v.gateway == links.Gateway{}:
	case tso.Asked && !tso.AtStart:
		i.Differences = append(i.Differences, description.Difference{
			Kind: description.KindBridge, Name: "the switch", Problem: "had its TSO turned on while it ran, and garbles packets: restart ovs-vswitchd",
		})
	case !tso.Asked && s.Config.IPAM == "":
		i.Hints = append(i.Hints, "TCP between new pods of this node would be several times as fast with the switch's TSO: "+
			"stop ovs-vswitchd, run ovs-vsctl --no-wait set Open_vSwitch . other_config:userspace-tso-enable=true, and start it again")
	}
}

// A PolicyStatus says what has become of the cluster's NetworkPolicies on this node.
type PolicyStatus struct {
	Enforced            bool
	Count, ClusterCount int      // of those that are, by kind
	Audited             []string // the namespaces in audit mode
	Warnings            []string
}

func (s node) policyStatus(v snapshot) PolicyStatus {
	p := v.inputs.Policies
	status := PolicyStatus{Enforced: p.Enforced, Count: p.Count, ClusterCount: p.ClusterCount, Audited: p.Audited, Warnings: p.Warnings}
	warn := func(text string) { status.Warnings = append(status.Warnings, text) }
	switch {
	case v.policiesLost:
		warn("the state folder lacks the policies; they stay in force until the switch restarts, and sluice-agent stores them again")
	case p.Unknown && !s.Config.NetworkPolicy:
		warn("the stored policies are damaged, so every pod is closed to all but this node until sluice-agent has read them again: look in its log")
	case p.Unknown:
		warn(`every pod is closed to all but this node until sluice-agent has read the policies: look in its log, or take "networkPolicy" out of the config`)
	case p.Enforced && !s.Reservations.AgentRuns():
		warn("sluice-agent is not running: changes to policies and labels do not apply, and a new pod is closed if its namespace has a policy")
	case p.Enforced && !s.Config.NetworkPolicy:
		warn(`after a reboot pods are open until sluice-agent has read the policies: set "networkPolicy": true in the sluice-ovs entry`)
	}
	return status
}
