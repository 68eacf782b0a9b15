package verbs

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// check says how a pod, and the part of the node that every pod needs, differ from their description. It changes nothing.
func (c call) check(chained func(string) bool) error {
	prev, err := prevResult(c.req)
	if err != nil {
		return err
	}
	asked, err := readRequest(c.req, chained)
	if err != nil {
		return err
	}
	sandbox, err := c.openSandbox()
	if err != nil {
		return err
	}
	defer sandbox.Close()
	c.OVS.GiveUpIfHung(c.Ctx)
	id := c.id
	rows, err := c.OVS.Read(id.Name(), c.Config.Bridge)
	inFolder, readErr := c.Store.PodText(id)
	if err = cmp.Or(c.OVS.Explain(err), readErr); err != nil {
		return err
	}
	c = c.byAppliedConfig(rows)
	pod, ok := state.DecodeEither(id, inFolder, rows.Ports[id.Name()].Record)
	if !ok {
		return cni.Errorf(types.ErrUnknownContainer, "the pod has no address or port on %s: ADD it first", c.Config.Bridge)
	}

	iface := description.InterfaceOf(c.Shared(nil), id, pod)
	iface.Routes = routesThrough(prev, pod)
	if iface.Egress = asked.egress; pod.Link.InSandbox {
		iface.Ingress = asked.ingress
	}
	if err := cmp.Or(checkResult(prev, pod), sandbox.Check(iface)); err != nil {
		return fmt.Errorf("%w: delete the pod, so that it is made anew", err)
	}
	differences, err := reconcile.InspectPod(c.Site, id, pod, rows)
	if err != nil {
		return c.OVS.Explain(err)
	}
	if len(differences) > 0 {
		return fmt.Errorf("%s: run sluice-agent to repair the bridge, or delete the pod", c.headline(differences))
	}
	return cmp.Or(c.CheckUpcalls(), c.Caller.Plugin.Call(c.Ctx, cni.Check))
}

// byAppliedConfig returns the call by the config that the bridge is set up for. A runtime gives CHECK the one of the pod's ADD.
func (c call) byAppliedConfig(rows bridge.Rows) call {
	table, _ := c.Store.PeekTable() // one that cannot be read is for no config
	if len(rows.Settings) > 0 && !table.IsFor(c.Fingerprint) {
		if applied, ok := c.Stored(rows.Settings[0].Config); ok {
			return c.on(applied)
		}
	}
	return c
}

// headline puts what the differences come to before their names.
func (c call) headline(differences []description.Difference) string {
	var lines []string
	for _, d := range differences {
		switch {
		case d.Kind == description.KindFlow && d.Pod != 0:
			lines = append(lines, "some of the pod's flows are gone or changed")
		case d.Kind == description.KindFlow:
			lines = append(lines, "some of the bridge's shared flows are gone or changed")
		case d.Kind == description.KindRoute:
			lines = append(lines, "the way through "+c.Config.Bridge+" is gone")
		case d.Kind == description.KindNftables:
			lines = append(lines, "the nftables table "+firewall.Name(c.Config.Bridge)+" has changed")
		}
	}
	return strings.Join(append(slices.Compact(lines), description.Summary(differences)), "; ")
}

func checkResult(prev *current.Result, pod model.Pod) error {
	for _, a := range pod.Addresses {
		if len(prev.IPs) > 0 && !slices.ContainsFunc(prev.IPs, func(ip *current.IPConfig) bool { return ip != nil && links.Prefix(&ip.Address) == a.Prefix }) {
			return fmt.Errorf("the pod's address is %s, which the runtime's result lacks", a.Prefix)
		}
	}
	return nil
}

// routesThrough picks out of a chain's result the routes that we added.
func routesThrough(prev *current.Result, pod model.Pod) []*types.Route {
	return slices.DeleteFunc(prev.Routes, func(r *types.Route) bool {
		return r == nil || !slices.ContainsFunc(pod.Addresses, func(a model.Address) bool { return a.Gateway == links.Addr(r.GW) })
	})
}
