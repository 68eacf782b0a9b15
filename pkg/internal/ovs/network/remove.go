package network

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
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// ErrHasPods is why a network is not removed.
var ErrHasPods = errors.New("it still has pods")

// Find returns the networks that have left something on the node, in the usual places. They are of use only to be removed.
func Find(ctx context.Context) (found []*Network) {
	ctx, cancel := context.WithTimeout(ctx, pingLimit)
	defer cancel()
	usual := ovsconfig.ForDel(cni.Object{})
	ovs := bridge.NewClient(ctx, usual.OVSRunDir, "")
	defer ovs.Close()
	inOVSDB, _ := ovs.Ours() // most nodes have no Open vSwitch
	for _, name := range slices.Compact(slices.Sorted(slices.Values(slices.Concat(inOVSDB, firewall.Bridges(), state.Bridges(usual.StateDir))))) {
		if config := ovsconfig.ForDel(cni.Object{"bridge": cni.Quote(name)}); config.Bridge == name {
			found = append(found, New("", config, nil))
		}
	}
	return found
}

// Bridge returns the name of the network's.
func (n *Network) Bridge() string { return n.config.Config.Bridge }

// HasAgent reports whether an agent keeps the network repaired.
func (n *Network) HasAgent() bool {
	return state.OpenReservations(n.config.Config.OVSRunDir, n.Bridge()).AgentRuns()
}

// HasPods reports whether any pod is on the bridge, or a call is at work on one. It is true if that cannot be ruled out.
func (n *Network) HasPods(ctx context.Context) bool {
	s := n.open(ctx)
	defer s.close()
	table, err := s.store.PeekTable()
	return err != nil || s.hasPods(table)
}

func (s *session) hasPods(table *state.Table) bool {
	s.giveUpIfHung()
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
func (n *Network) Remove(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, repairLimit)
	defer cancel()
	s := n.open(ctx)
	defer s.close()
	table, _, err := s.store.LockTable(ctx)
	if err != nil {
		return err
	}
	if s.hasPods(table) {
		return ErrHasPods
	}
	// The routes, addresses and neighbours go with the gateway.
	switchErr := s.explain(s.ovs.Delete(pipeline.Zones))
	if errors.Is(switchErr, bridge.ErrDown) && links.IsGone(n.Bridge()) {
		switchErr = nil // it may have been uninstalled, and a bridge that comes back passes nothing
	} else if gateway, err := links.FindGateway(n.Bridge()); err == nil && switchErr == nil && gateway.Kind() == "tuntap" {
		switchErr = links.Delete(n.Bridge()) // which the switch leaves behind when it loses its database
	}
	_, openings, err := hostfirewall.Read(n.Bridge())
	errs := []error{switchErr, err, firewall.Replace(firewall.Name(n.Bridge()), firewall.Table{}), firewall.ReplacePolicies(n.Bridge(), firewall.Table{})}
	for _, o := range openings {
		errs = append(errs, hostfirewall.Opening{Chain: o.Chain}.Set(n.Bridge()))
	}
	if err := errors.Join(errs...); err != nil {
		return err
	}
	return errors.Join(s.reservations.Remove(), s.store.Remove())
}
