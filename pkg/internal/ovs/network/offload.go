package network

import (
	"path/filepath"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

// On the userspace datapath a new pod has offloads if the gateway has. See description.SoftLinks.

// offloadsIn returns the pod's namespace if it may have them, by a path that the agent's pod has too: that has no /var/run.
func (a *addition) offloadsIn() (string, error) {
	tso, err := a.gateway.TSO()
	if err != nil || !description.TakesOffloads(tso) {
		return "", err
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(a.req.NetNS))
	return strings.ToValidUTF8(filepath.Join(dir, filepath.Base(a.req.NetNS)), "?"), err
}

// confirmOffloads takes them away if a repair has turned the gateway's off since, or may be about to.
func (a *addition) confirmOffloads() error {
	if a.pod.Link.OffloadsIn == "" {
		return nil
	}
	table, err := a.store.PeekTable()
	if err != nil {
		return err
	}
	if in, err := a.offloadsIn(); err != nil || (in != "" && !table.WantsRepair()) {
		return err
	}
	return a.sandbox.LimitOffloads(a.req.IfName, links.NoOffloads)
}

const tsoHint = "TCP between new pods would be several times as fast with the switch's TSO: " +
	"run ovs-vsctl set Open_vSwitch . other_config:userspace-tso-enable=true, and restart ovs-vswitchd"

func (s *session) wouldGainFromTSO(v snapshot) bool {
	in := v.inputs
	tunnels := description.TunnelsOf(in.Peers, in.Uplinks, in.NodeAddress, nil)
	return s.userspace() && v.gateway != links.Gateway{} && !description.TakesOffloads(in.TSO) && len(tunnels.Peers) == 0 && !v.peersLost
}
