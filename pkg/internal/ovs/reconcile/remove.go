package reconcile

import (
	"context"
	"errors"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// ErrHasPods is why a network is not removed.
var ErrHasPods = errors.New("it still has pods")

// Find returns the networks that have left something on the node, in the usual places. They are of use only to be removed.
func Find(ctx context.Context) (found []*site.Network) {
	ctx, cancel := context.WithTimeout(ctx, site.PingLimit)
	defer cancel()
	usual := ovsconfig.ForDel(cni.Object{})
	ovs := bridge.NewClient(ctx, usual.OVSRunDir, "")
	defer ovs.Close()
	inOVSDB, _ := ovs.Ours() // most nodes have no Open vSwitch
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(inOVSDB, firewall.Bridges(), state.Bridges(usual.StateDir))))) {
		if config := ovsconfig.ForDel(cni.Object{"bridge": cni.Quote(name)}); config.Bridge == name {
			found = append(found, site.New("", config, nil))
		}
	}
	return found
}

// HasPods reports whether any pod is on the bridge, or a call is at work on one. It is true if that cannot be ruled out.
func HasPods(ctx context.Context, n *site.Network) bool {
	s := node{Site: n.Open(ctx)}
	defer s.Close()
	table, err := s.Store.PeekTable()
	return err != nil || s.hasPods(table)
}

func (s node) hasPods(table *state.Table) bool {
	s.OVS.GiveUpIfHung(s.Ctx)
	if inv, err := s.takeInventory(table); err == nil {
		return slices.ContainsFunc(inv.members, func(m member) bool { return !m.vanished() })
	}
	found, err := links.Read(s.Config.Bridge, nil)
	for name := range found {
		if _, isVeth := model.ParseName(name); isVeth {
			return true
		}
	}
	return err != nil
}

// Remove takes away all that the network has on the node. The node's IP forwarding stays on, since others may have come to rely on it.
func Remove(ctx context.Context, n *site.Network) error {
	ctx, cancel := context.WithTimeout(ctx, site.LockLimit)
	defer cancel()
	s := node{Site: n.Open(ctx)}
	defer s.Close()
	table, _, err := s.Store.LockTable(ctx)
	if err != nil {
		return err
	}
	if s.hasPods(table) {
		return ErrHasPods
	}
	// The routes, addresses and neighbours go with the gateway.
	switchErr := s.OVS.Explain(s.OVS.Delete(pipeline.Zones))
	if errors.Is(switchErr, bridge.ErrDown) && links.IsGone(n.Config.Bridge) {
		switchErr = nil // it may have been uninstalled, and a bridge that comes back passes nothing
	} else if gateway, err := links.FindGateway(n.Config.Bridge); err == nil && switchErr == nil && gateway.Kind() == "tuntap" {
		switchErr = links.Delete(n.Config.Bridge) // which the switch leaves behind when it loses its database
	}
	_, openings, err := hostfirewall.Read(n.Config.Bridge)
	errs := []error{switchErr, err, firewall.Replace(firewall.Name(n.Config.Bridge), firewall.Table{}), firewall.ReplacePolicies(n.Config.Bridge, firewall.Table{}), s.removeEncryption()}
	for _, o := range openings {
		errs = append(errs, hostfirewall.Opening{Chain: o.Chain}.Set(n.Config.Bridge))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return errors.Join(s.Reservations.Remove(), s.Store.Remove())
}
