package network

import (
	"path/filepath"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// On the userspace datapath, pods' offloads follow the switch's TSO.

func (s *session) readTSO(gateway links.Gateway) (tso description.TSO, err error) {
	if !s.userspace() {
		return tso, nil
	}
	tso.VnetHeader = gateway.HasVnetHeader()
	if tso.OnGateway, err = gateway.HasTSO(); err == nil {
		tso.Asked, err = s.ovs.TSOIsAsked()
	}
	return tso, err
}

// offloadsIn returns the pod's namespace if it may have offloads. An IPAM
// plugin's subnet may hold other nodes' pods, and limits need the same qdiscs.
func (a *addition) offloadsIn() (string, error) {
	if !a.gateway.HasVnetHeader() || a.Config.IPAM != "" || a.asked.egress.Rate > 0 || a.asked.ingress.Rate > 0 {
		return "", nil
	}
	if asked, err := a.ovs.TSOIsAsked(); err != nil || !asked {
		return "", asFault(err)
	}
	dir, err := filepath.EvalSymlinks(filepath.Dir(a.req.NetNS)) // the agent's pod has /run, but no /var/run
	return strings.ToValidUTF8(filepath.Join(dir, filepath.Base(a.req.NetNS)), "?"), err
}

// adviseOnOffloads adds what no repair can put right.
func (s *session) adviseOnOffloads(v snapshot, i *Inspection) {
	for _, l := range v.have.SoftLinks {
		if id, _ := model.ParseName(l.Name); l.Unknown != "" && !v.member(id).busy {
			i.Differences = append(i.Differences, description.Difference{
				Kind: description.KindLink, Name: "the far end of " + l.Name, Pod: id,
				Problem: "may have offloads on, which the switch cannot take, and is out of reach (" + l.Unknown + "): delete the pod",
			})
		}
	}
	switch tso := v.inputs.TSO; {
	case !s.userspace() || v.gateway == links.Gateway{}:
	case tso.Asked && !tso.VnetHeader:
		i.Differences = append(i.Differences, description.Difference{
			Kind: description.KindBridge, Name: "the switch", Problem: "had its TSO turned on while it ran, and garbles packets: restart ovs-vswitchd",
		})
	case !tso.Asked && s.Config.IPAM == "":
		i.Hints = append(i.Hints, "TCP between new pods of this node would be several times as fast with the switch's TSO: "+
			"stop ovs-vswitchd, run ovs-vsctl --no-wait set Open_vSwitch . other_config:userspace-tso-enable=true, and start it again")
	}
}
