package network

import (
	"cmp"
	"encoding/json"
	"errors"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

// prevResult returns the result of the plugins before us, or an empty one.
func prevResult(req *cni.Request) (*current.Result, error) {
	if !req.Config.Has("prevResult") {
		return &current.Result{CNIVersion: current.ImplementedSpecVersion}, nil
	}
	result, err := parseResult(req.Config["prevResult"], req.Version)
	if err != nil {
		return nil, cni.BadKey("prevResult", "is no CNI result: %v", err)
	}
	return result, nil
}

// parseResult reads another plugin's result, of any version.
func parseResult(data []byte, version string) (*current.Result, error) {
	parsed, whole, err := invoke.ParseResult(data, version)
	if err != nil {
		return nil, err
	}
	// The library panics on these when it converts between versions.
	var lists struct{ Interfaces, IPs, Routes []*struct{} }
	_ = json.Unmarshal(whole, &lists) // ParseResult has checked the types that this version has
	if slices.Contains(slices.Concat(lists.Interfaces, lists.IPs, lists.Routes), nil) {
		return nil, errors.New("printed a result with a null among its interfaces, ips or routes")
	}
	return current.GetResult(parsed)
}

// readRequest takes in the keys that only ADD uses, and returns the result to add to.
func (a *addition) readRequest() (*current.Result, error) {
	var args cni.Object
	if err := cmp.Or(
		cni.Get(a.req.Config, "runtimeConfig", &args), cni.Get(args, "bandwidth", &a.egress),
		cni.Get(a.req.Config, "dns", &a.dns),
	); err != nil {
		return nil, err
	}
	return prevResult(a.req)
}

func (a *addition) describe(r *current.Result) ([]byte, error) {
	host := &current.Interface{Name: a.veth.HostName, Mac: a.veth.HostMAC.String()}
	pod := &current.Interface{Name: a.veth.PodName, Mac: a.veth.PodMAC.String(), Sandbox: a.req.NetNS}
	if a.req.AtLeast("1.1.0") {
		host.Mtu, pod.Mtu = a.veth.MTU, a.veth.MTU
	}
	r.Interfaces = append(r.Interfaces, host, pod)
	for _, address := range a.pod.Addresses {
		r.IPs = append(r.IPs, &current.IPConfig{
			Interface: current.Int(len(r.Interfaces) - 1), Address: *links.IPNet(address.Prefix), Gateway: address.Gateway.AsSlice(),
		})
	}
	r.Routes = append(r.Routes, a.given.routes...)
	for _, dns := range []types.DNS{a.given.dns, a.dns} {
		if !dns.IsEmpty() {
			r.DNS = dns
		}
	}
	versioned, err := r.GetAsVersion(a.req.Version)
	if err != nil {
		return nil, err
	}
	return json.Marshal(versioned)
}
