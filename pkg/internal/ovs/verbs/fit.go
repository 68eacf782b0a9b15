package verbs

import (
	"cmp"
	"errors"
	"net/netip"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// fitToNode looks at the node's route to the pod, and returns the pod with its MTU and offloads.
func (l lease) fitToNode() (model.Pod, error) {
	pod, gateway, stale := l.pod, l.gateway, l.gatewayAt != *l.repairs
	err := l.orRepair(func() (err error) {
		l.stopwatch.begin(stepPrepare)
		if stale {
			if gateway, err = links.FindGateway(l.Config.Bridge); err != nil {
				return fault{err}
			}
		}
		stale = true // if this runs again
		if pod.Link.MTU, err = l.mtu(gateway); err != nil {
			return err
		}
		if pod.Link.OffloadsIn, err = l.offloadsIn(gateway); err != nil {
			return err
		}
		if pod.Link.InSandbox = pod.Link.InSandbox || pod.Link.OffloadsIn != ""; pod.Link == l.pod.Link {
			return nil
		}
		return l.keep(pod)
	})
	return pod, err
}

func (l lease) mtu(gateway links.Gateway) (int, error) {
	mtu := gateway.MTU()
	for _, addr := range l.pod.Addrs() {
		routeMTU, err := gateway.PodMTU(addr)
		if err != nil {
			return 0, fault{err}
		}
		mtu = min(mtu, routeMTU)
	}
	if mtu < description.MinIPv6MTU && l.hasIPv6() {
		return 0, cni.BadKey("mtu", "comes to %d on this node, but IPv6 needs at least %d: raise it, or the uplink's", mtu, description.MinIPv6MTU)
	}
	if mtu < gateway.MTU() { // a repair that raced with the DEL of the addresses' last owner may have left these
		return mtu, links.DeleteHostRoutes(l.pod.Addrs())
	}
	return mtu, nil
}

// ensureKernel is for an ADD whose batch has not checked it. A repair may change the MTU, so after one it fits the pod anew.
func (l lease) ensureKernel() (model.Pod, error) {
	attempts := 0
	err := l.orRepair(func() error {
		attempts++
		l.stopwatch.begin(stepPrepare)
		return asFault(l.checkKernel())
	})
	if err != nil || attempts == 1 {
		return l.pod, err
	}
	return l.fitToNode()
}

// checkKernel looks at the sysctls and the firewall.
func (l lease) checkKernel() error {
	want := description.Node{Sysctls: description.Sysctls(l.shared())}
	have, err := links.ReadSysctls(want.Sysctls)
	if err != nil {
		return err
	}
	if differences := description.Compare(want, description.Node{Sysctls: have}).Differences; len(differences) > 0 {
		return errors.New(description.Summary(differences))
	}
	rules, err := firewall.CountRules(l.Config.Bridge)
	if err = cmp.Or(err, firewall.CheckRuleCount(l.shared(), rules)); err != nil || !l.Config.AllowForwarding {
		return err
	}
	return hostfirewall.Check(l.Config.Bridge, l.pod.Addrs()[0].Is4(), l.hasIPv6())
}

// offloadsIn returns the pod's namespace if it may have offloads. An IPAM
// plugin's subnet may hold other nodes' pods, and limits need the same qdiscs.
func (l lease) offloadsIn(gateway links.Gateway) (string, error) {
	if !gateway.HasVnetHeader() || l.Config.IPAM != "" || l.asked.egress.Rate > 0 || l.asked.ingress.Rate > 0 {
		return "", nil
	}
	if tso, err := l.ReadTSO(gateway); err != nil || !tso.Works() {
		return "", asFault(err)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(l.req.NetNS)) // the agent's pod has /run, but no /var/run
	return strings.ToValidUTF8(filepath.Join(dir, filepath.Base(l.req.NetNS)), "?"), err
}

func (l lease) hasIPv6() bool { return slices.ContainsFunc(l.pod.Addrs(), netip.Addr.Is6) }
