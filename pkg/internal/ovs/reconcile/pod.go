package reconcile

import (
	"cmp"
	"maps"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// InspectPod returns what is missing or altered, and harms the pod. It reads no other pod's part and no peer's.
func InspectPod(on *site.Site, id model.ID, pod model.Pod, rows bridge.Rows) ([]description.Difference, error) {
	s := node{Site: on}
	if err := checkRevision(rows); err != nil {
		return nil, err
	} else if len(rows.Settings) > 0 && rows.Settings[0].Revision < description.Revision {
		return nil, cni.Errorf(types.ErrTryAgainLater, `the upgrade has not reached the bridge yet, so the pod cannot be checked: run "sluicectl install", or add a pod`)
	}
	found, err := links.ReadNamed(id.Name(), s.Config.Bridge)
	if err != nil {
		return nil, err
	}
	have := description.Node{Settings: rows.Settings, Ports: slices.Collect(maps.Values(rows.Ports)), Links: slices.Collect(maps.Values(found))}
	gateway, _, err := s.readKernel(&have)
	if err != nil {
		return nil, err
	}
	tso, err := s.ReadTSO(gateway)
	if err = cmp.Or(err, s.OVS.DialFlows()); err != nil {
		return nil, err
	}
	own := model.GatewaysOf(pod.Addresses)
	shared := s.Shared(append(s.idleGateways(have.Addresses, own), own...))
	mtu := cmp.Or(found[s.Config.Bridge].MTU, rows.Ports[s.Config.Bridge].MTU)
	want := description.OfShared(s.Network, shared, description.MTU{Pod: mtu, Gateway: mtu})
	want.Add(description.OfPod(shared, id, pod, s.Config.TenantOf(pod.Namespace)))
	want.SoftLinks = description.SoftLinks(s.Config.Bridge, tso, []description.Pod{{ID: id, Pod: pod, HasVeth: true}})
	have.SoftLinks = links.ReadSoftLinks(want.SoftLinks)

	if have.Flows, err = s.OVS.Flows(append(pipeline.DropCookies(), pipeline.PodCookie(id), pipeline.SharedCookie)...); err != nil {
		return nil, err
	}
	if have.Sysctls, err = links.ReadSysctls(want.Sysctls); err != nil {
		return nil, err
	}
	differences := description.Compare(want, have).Differences
	return slices.DeleteFunc(differences, func(d description.Difference) bool { return d.Minor || d.Stray }), nil
}
