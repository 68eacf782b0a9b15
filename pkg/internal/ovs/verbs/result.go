package verbs

import (
	"encoding/json"
	"fmt"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"
	"go4.org/netipx"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

// prevResult returns the result of the plugins before us, or an empty one.
func prevResult(req *cni.Request) (*current.Result, error) {
	if !req.Config.Has("prevResult") {
		return &current.Result{CNIVersion: current.ImplementedSpecVersion}, nil
	}
	result, err := ipam.ParseResult(req.Config["prevResult"], req.Version)
	if err != nil {
		return nil, cni.BadKey("prevResult", "is no CNI result: %v", err)
	}
	return result, nil
}

// added is what an ADD has given its pod.
type added struct {
	iface links.Interface
	dns   []types.DNS // of which the last that is not empty counts
}

// result adds the pod's interface to the result so far.
func (a added) result(r *current.Result, req *cni.Request) ([]byte, error) {
	i := a.iface
	host := &current.Interface{Name: i.Host.Name, Mac: i.Host.MAC.String()}
	pod := &current.Interface{Name: i.PodName, Mac: i.PodMAC.String(), Sandbox: req.NetNS}
	if req.AtLeast("1.1.0") {
		host.Mtu, pod.Mtu = i.Host.MTU, i.Host.MTU
	}
	r.Interfaces = append(r.Interfaces, host, pod)
	for _, address := range i.Addresses {
		r.IPs = append(r.IPs, &current.IPConfig{
			Interface: current.Int(len(r.Interfaces) - 1), Address: *netipx.PrefixIPNet(address.Prefix), Gateway: address.Gateway.AsSlice(),
		})
	}
	r.Routes = append(r.Routes, i.Routes...)
	for _, dns := range a.dns {
		if !dns.IsEmpty() {
			r.DNS = dns
		}
	}
	versioned, err := r.GetAsVersion(req.Version)
	if err != nil {
		return nil, err
	}
	return json.Marshal(versioned)
}

// CheckLater returns an error if the result of a later plugin shows that it has
// cut the pod off, by giving it another MAC address than its flows have.
func CheckLater(ours, later []byte) error {
	var before, after struct {
		Interfaces []struct{ Name, Mac, Sandbox string }
	}
	if json.Unmarshal(ours, &before) != nil || json.Unmarshal(later, &after) != nil || len(before.Interfaces) == 0 {
		return nil // whether a result is well-formed is the chain's to say
	}
	pod := before.Interfaces[len(before.Interfaces)-1]
	for _, i := range after.Interfaces {
		if i.Name == pod.Name && i.Sandbox == pod.Sandbox && i.Mac != "" && !strings.EqualFold(i.Mac, pod.Mac) {
			return fmt.Errorf(`gave %s the MAC address %.40s, from which the bridge takes no packet: declare the capability "mac" on sluice-ovs, or give that entry "args": {"cni": {"mac": "…"}}`, i.Name, i.Mac)
		}
	}
	return nil
}
