package network

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// ipam calls the config's IPAM plugin. If there is none, run does nothing.
type ipam struct {
	plugin string
	caller invoke.Caller
	env    cni.Env
	keys   cni.Object
}

func (i ipam) run(ctx context.Context, command string) ([]byte, error) {
	if i.plugin == "" {
		return nil, nil
	}
	stdout, err := i.caller.Call(ctx, i.plugin, i.env.With("CNI_COMMAND", command), i.keys)
	if err != nil {
		return nil, fmt.Errorf("IPAM plugin %q: %w", i.plugin, err)
	}
	return stdout, nil
}

func (i ipam) call(ctx context.Context, command string) error {
	_, err := i.run(ctx, command)
	return err
}

// release frees the addresses of another pod than the one that this call is for.
func (i ipam) release(ctx context.Context, p model.Pod) error {
	i.env = i.env.With("CNI_CONTAINERID", p.ContainerID).With("CNI_IFNAME", p.IfName).With("CNI_NETNS", "").With("CNI_ARGS", "")
	i.keys = maps.Clone(i.keys)
	delete(i.keys, "prevResult")
	delete(i.keys, "runtimeConfig")
	return i.call(ctx, cni.Del)
}

// collect runs GC with the list under each of its names. A plugin that knows
// only the other one would free every address.
func (i ipam) collect(ctx context.Context, valid []types.GCAttachment) error {
	list, err := json.Marshal(valid)
	if err != nil {
		return err
	}
	i.keys = maps.Clone(i.keys)
	for _, key := range attachmentKeys {
		i.keys[key] = list
	}
	return i.call(ctx, cni.GC)
}

// An allocation is what a pod is given.
type allocation struct {
	addresses []model.Address
	routes    []*types.Route
	dns       types.DNS
}

func (i ipam) allocate(ctx context.Context, version string) (allocation, error) {
	stdout, err := i.run(ctx, cni.Add)
	if err != nil {
		return allocation{}, err
	}
	a, err := parseAllocation(stdout, version)
	if err != nil {
		return allocation{}, fmt.Errorf("IPAM plugin %q: %w", i.plugin, err)
	}
	return a, nil
}

func parseAllocation(stdout []byte, version string) (allocation, error) {
	result, err := parseResult(stdout, version)
	if err != nil {
		return allocation{}, err
	}
	a := allocation{routes: result.Routes, dns: result.DNS}
	for _, ip := range result.IPs {
		address := model.Address{Prefix: links.Prefix(&ip.Address), Gateway: links.Addr(ip.Gateway)}
		if !address.Gateway.IsValid() {
			address.Gateway = address.Prefix.Masked().Addr().Next()
		}
		if addr := address.Prefix.Addr(); !address.Prefix.IsValid() || !addr.IsGlobalUnicast() || addr == address.Gateway || addr.Is4() != address.Gateway.Is4() {
			return allocation{}, fmt.Errorf("gave the address %s with the gateway %s: configure a range that leaves out its gateway", address.Prefix, address.Gateway)
		}
		a.addresses = append(a.addresses, address)
	}
	if len(a.addresses) == 0 {
		return allocation{}, errors.New("gave no address: check its ranges")
	}
	slices.SortStableFunc(a.addresses, func(x, y model.Address) int { return x.Gateway.BitLen() - y.Gateway.BitLen() })
	return a, nil
}
