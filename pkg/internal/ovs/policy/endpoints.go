package policy

import (
	"cmp"
	"net/netip"
	"slices"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

func (k *compiler) addEndpoints(node string) {
	// A pod that has gone may keep its address in the API for a while after the next has got it.
	owners := map[netip.Addr]*corev1.Pod{}
	for _, g := range k.all {
		for _, p := range g.pods {
			for _, a := range AddrsOf(p) {
				if other := owners[a]; other == nil || CompareClaims(p, other) > 0 {
					owners[a] = p
				}
			}
		}
	}
	var all []model.Endpoint
	for _, g := range k.all {
		for _, p := range g.pods {
			if local := p.Spec.NodeName == node; (local || g.isPeer || k.out.everyPod) && (k.out.ClusterWide == 0 || k.knows(g.namespace)) {
				e := model.Endpoint{Key: KeyOf(p), Identity: g.identity, Local: local}
				for _, a := range AddrsOf(p) {
					if k.out.addrs[a] = true; owners[a] == p {
						e.Addrs = append(e.Addrs, a)
					}
				}
				if local {
					e.Isolated, e.Selected, e.Audited = g.isolated, g.selected, g.isolated != 0 && k.out.audits(g.namespace)
				}
				all = append(all, e)
			}
		}
	}
	// Pods whose keys collide are left out, and so are closed. The firewall knows a local one by the Pod part alone.
	slices.SortFunc(all, func(a, b model.Endpoint) int { return cmp.Compare(a.Number(), b.Number()) })
	keys, localKeys := map[model.Key]int{}, map[uint32]int{}
	for _, e := range all {
		if keys[e.Key]++; e.Local {
			localKeys[e.Pod]++
		}
	}
	k.out.Endpoints = slices.DeleteFunc(all, func(e model.Endpoint) bool {
		return e.Pod == model.Anonymous || keys[e.Key] > 1 || (e.Local && localKeys[e.Pod] > 1)
	})
}

// CompareClaims is positive if the first of two pods that list one address is the likelier to have it.
func CompareClaims(a, b *corev1.Pod) int {
	if leaving := a.DeletionTimestamp != nil; leaving != (b.DeletionTimestamp != nil) {
		return map[bool]int{true: -1, false: 1}[leaving]
	}
	return cmp.Or(a.CreationTimestamp.Compare(b.CreationTimestamp.Time), cmp.Compare(a.UID, b.UID))
}
