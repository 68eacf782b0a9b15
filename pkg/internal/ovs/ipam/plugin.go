package ipam

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A Plugin calls the config's IPAM plugin. If there is none, it does nothing.
type Plugin struct {
	Type   string
	Caller invoke.Caller
	Env    cni.Env
	Keys   cni.Object
}

func (i Plugin) run(ctx context.Context, command string) ([]byte, error) {
	if i.Type == "" {
		return nil, nil
	}
	stdout, err := i.Caller.Call(ctx, i.Type, i.Env.With("CNI_COMMAND", command), i.Keys)
	if err != nil {
		return nil, fmt.Errorf("IPAM plugin %q: %w", i.Type, err)
	}
	return stdout, nil
}

// Call passes on a command that has no result.
func (i Plugin) Call(ctx context.Context, command string) error {
	_, err := i.run(ctx, command)
	return err
}

// Release frees the addresses of another pod than the one that this call is for.
func (i Plugin) Release(ctx context.Context, p model.Pod) error {
	i.Env = i.Env.With("CNI_CONTAINERID", p.ContainerID).With("CNI_IFNAME", p.IfName).With("CNI_NETNS", "").With("CNI_ARGS", "")
	i.Keys = maps.Clone(i.Keys)
	delete(i.Keys, "prevResult")
	delete(i.Keys, "runtimeConfig")
	return i.Call(ctx, cni.Del)
}

// Collect runs GC with the list under each of its names. A plugin that knows
// only the other one would free every address.
func (i Plugin) Collect(ctx context.Context, valid []types.GCAttachment) error {
	list, err := json.Marshal(valid)
	if err != nil {
		return err
	}
	i.Keys = maps.Clone(i.Keys)
	for _, key := range cni.AttachmentKeys {
		i.Keys[key] = list
	}
	return i.Call(ctx, cni.GC)
}

// An Allocation is what a pod is given.
type Allocation struct {
	Addresses []model.Address
	Routes    []*types.Route
	DNS       types.DNS
}

// Allocate asks for the addresses of the pod that the call is for.
func (i Plugin) Allocate(ctx context.Context, version string) (Allocation, error) {
	stdout, err := i.run(ctx, cni.Add)
	if err != nil {
		return Allocation{}, err
	}
	a, err := parseAllocation(stdout, version)
	if err != nil {
		return Allocation{}, fmt.Errorf("IPAM plugin %q: %w", i.Type, err)
	}
	return a, nil
}

func parseAllocation(stdout []byte, version string) (Allocation, error) {
	result, err := ParseResult(stdout, version)
	if err != nil {
		return Allocation{}, err
	}
	a := Allocation{Routes: result.Routes, DNS: result.DNS}
	for _, ip := range result.IPs {
		address := model.Address{Prefix: links.Prefix(&ip.Address), Gateway: links.Addr(ip.Gateway)}
		if !address.Gateway.IsValid() {
			address.Gateway = address.Prefix.Masked().Addr().Next()
		}
		if addr := address.Prefix.Addr(); !address.Prefix.IsValid() || !addr.IsGlobalUnicast() || addr == address.Gateway || addr.Is4() != address.Gateway.Is4() {
			return Allocation{}, fmt.Errorf("gave the address %s with the gateway %s: configure a range that leaves out its gateway", address.Prefix, address.Gateway)
		}
		a.Addresses = append(a.Addresses, address)
	}
	if len(a.Addresses) == 0 {
		return Allocation{}, errors.New("gave no address: check its ranges")
	}
	slices.SortStableFunc(a.Addresses, func(x, y model.Address) int { return x.Gateway.BitLen() - y.Gateway.BitLen() })
	return a, nil
}

// ParseResult reads another plugin's result, of any version.
func ParseResult(data []byte, version string) (*current.Result, error) {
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
