package network

import (
	"cmp"
	"fmt"
	"maps"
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
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// check says how a pod, and the part of the node that every pod needs, differ from their description. It changes nothing.
func (s *session) check(req *cni.Request, chained func(string) bool) error {
	prev, err := prevResult(req)
	if err != nil {
		return err
	}
	asked, err := readRequest(req, chained)
	if err != nil {
		return err
	}
	sandbox, err := openSandbox(req)
	if err != nil {
		return err
	}
	defer sandbox.Close()
	s.giveUpIfHung()
	id := s.idOf(req)
	rows, err := s.ovs.Read(id.Name(), s.Config.Bridge)
	inFolder, readErr := s.store.PodText(id)
	if err = cmp.Or(s.explain(err), readErr, s.adoptApplied(rows)); err != nil {
		return err
	}
	pod, ok := recordOf(id, inFolder, rows.Ports[id.Name()].Record)
	if !ok {
		return cni.Errorf(types.ErrUnknownContainer, "the pod has no address or port on %s: ADD it first", s.Config.Bridge)
	}

	iface := description.InterfaceOf(s.Shared(nil), id, pod)
	iface.Routes = routesThrough(prev, pod)
	if iface.Egress = asked.egress; pod.Link.InSandbox {
		iface.Ingress = asked.ingress
	}
	if err := cmp.Or(checkResult(prev, pod), sandbox.Check(iface)); err != nil {
		return fmt.Errorf("%w: delete the pod, so that it is made anew", err)
	}
	differences, err := s.inspectPod(id, pod, rows)
	if err != nil {
		return s.explain(err)
	}
	if len(differences) > 0 {
		return fmt.Errorf("%s: run sluice-agent to repair the bridge, or delete the pod", s.headline(differences))
	}
	return s.caller.plugin.Call(s.ctx, cni.Check)
}

// adoptApplied makes the session work by the config that the bridge is set up for. A runtime gives CHECK the one of the pod's ADD.
func (s *session) adoptApplied(rows bridge.Rows) error {
	table, err := s.store.PeekTable()
	if err == nil && len(rows.Settings) > 0 && !table.IsFor(s.Fingerprint) {
		if _, stored, ok := s.storedConfig([]string{rows.Settings[0].Config}); ok {
			s.Network = stored
		}
	}
	return err
}

// inspectPod returns what is missing or altered, and harms the pod. It reads no other pod's part and no peer's.
func (s *session) inspectPod(id model.ID, pod model.Pod, rows bridge.Rows) ([]description.Difference, error) {
	found, err := links.ReadNamed(id.Name(), s.Config.Bridge)
	if err != nil {
		return nil, err
	}
	have := description.Node{Settings: rows.Settings, Ports: slices.Collect(maps.Values(rows.Ports)), Links: slices.Collect(maps.Values(found))}
	gateway, _, err := s.readKernel(&have)
	if err != nil {
		return nil, err
	}
	tso, err := s.readTSO(gateway)
	if err = cmp.Or(err, s.ovs.DialFlows()); err != nil {
		return nil, err
	}
	own := model.GatewaysOf(pod.Addresses)
	shared := s.Shared(append(s.idleGateways(have.Addresses, own), own...))
	mtu := cmp.Or(found[s.Config.Bridge].MTU, rows.Ports[s.Config.Bridge].MTU)
	want := description.OfShared(s.Network, shared, description.MTU{Pod: mtu, Gateway: mtu})
	want.Add(description.OfPod(shared, id, pod, s.Config.TenantOf(pod.Namespace)))
	want.SoftLinks = description.SoftLinks(s.Config.Bridge, tso, []description.Pod{{ID: id, Pod: pod, HasVeth: true}})
	have.SoftLinks = links.ReadSoftLinks(want.SoftLinks)

	marker, first, second := s.Markers(s.ovs.Start(), nil)[0], s.FirstReleaseMarker(s.ovs.Start(), nil), s.Revision2Marker(s.ovs.Start())
	if have.Flows, err = s.ovs.Flows(append(pipeline.DropCookies(), pipeline.PodCookie(id), pipeline.SharedCookie, marker.Cookie, first.Cookie, second.Cookie)...); err != nil {
		return nil, err
	}
	if have.Sysctls, err = links.ReadSysctls(want.Sysctls); err != nil {
		return nil, err
	}
	differences := description.Compare(want, have).Differences
	excuseEarlierRelease(differences, s.isOutdated(have), map[model.ID]bool{id: pod.Link == model.Link{}})
	return slices.DeleteFunc(differences, func(d description.Difference) bool { return d.Minor || d.Stray }), nil
}

// headline puts what the differences come to before their names.
func (s *session) headline(differences []description.Difference) string {
	var lines []string
	for _, d := range differences {
		switch {
		case d.Kind == description.KindFlow && d.Pod != 0:
			lines = append(lines, "some of the pod's flows are gone or changed")
		case d.Kind == description.KindFlow:
			lines = append(lines, "some of the bridge's shared flows are gone or changed")
		case d.Kind == description.KindRoute:
			lines = append(lines, "the way through "+s.Config.Bridge+" is gone")
		case d.Kind == description.KindNftables:
			lines = append(lines, "the nftables table "+firewall.Name(s.Config.Bridge)+" has changed")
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
