package pipeline

import (
	"slices"

	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// InEveryRevision reports whether all releases write this flow. These are the
// ones that connect pods and keep tenants apart.
func InEveryRevision(f of.Flow) bool {
	switch {
	case IsPeers(f.Cookie), IsPolicy(f.Cookie), f.Priority == proxyND:
		return false
	case f.Table == destination:
		return f.Priority != dropUnowned
	case f.Table == source, f.Table == tenancy:
		return f.Goto != 0 && (f.Table == source || PodOf(f.Cookie) == 0)
	}
	return f.Table == fromPod || f.Table == fromGateway
}

// WithoutKeys returns a flow as revision 1 has it, whose packets carry no model.Key.
func WithoutKeys(f of.Flow) of.Flow {
	f.Actions = slices.DeleteFunc(slices.Clone(f.Actions), func(a of.Action) bool {
		return slices.Contains([]of.Field{srcNamespace, srcPod, dstNamespace, dstPod}, a.Sets())
	})
	return f
}
