// Package network is the Open vSwitch network: the verbs of the sluice-ovs
// delegate, and the repair that the agent shares with them.
//
// An ADD assumes that the bridge is whole, and checks that along the way at no
// cost in round trips. Only if it is not does the ADD stop for a repair, which
// is also how the bridge is first made.
package network

import (
	"context"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// firstPort is the OpenFlow number of slot 0. Open vSwitch never hands out one
// this high by itself, so a pod's flows can be sent before its port exists.
const firstPort = 32768

// A Network is one bridge and its pods. It is safe for concurrent use.
type Network struct {
	name        string
	config      *ovsconfig.Config
	fingerprint uint64 // of all in the config that repair acts on
	ipam        ipam
}

// New returns the network of that name. cniPath is where an IPAM plugin is.
func New(name string, config *ovsconfig.Config, cniPath []string) *Network {
	keys := maps.Clone(config.Keys)
	keys["name"] = cni.Quote(name)
	if !keys.Has("cniVersion") {
		keys["cniVersion"] = cni.Quote("1.0.0")
	}
	env := cni.Env(os.Environ()).With("CNI_PATH", strings.Join(cniPath, string(filepath.ListSeparator)))
	return newNetwork(name, config, ipam{plugin: config.IPAM, env: env, keys: keys})
}

func newNetwork(name string, c *ovsconfig.Config, ipam ipam) *Network {
	settings := fmt.Sprint(pipeline.Revision, c.Addressing, c.Tenancy, c.Datapath, c.MTU, c.Masquerade, c.VXLANPort)
	return &Network{name: name, config: c, fingerprint: digest.Of(name, settings), ipam: ipam}
}

// Serve answers a CNI call. Only ADD has a result.
func Serve(ctx context.Context, req *cni.Request, caller invoke.Caller) ([]byte, error) {
	config, err := ovsconfig.FromObject(req.Config)
	if err != nil {
		return nil, err
	}
	if _, err := req.NetNSIdentity(); err != nil {
		return nil, err
	}
	n := newNetwork(req.Network, config, ipam{plugin: config.IPAM, caller: caller, env: req.Env, keys: req.Config})
	s := n.open(ctx)
	defer s.close()
	switch req.Command {
	case cni.Add:
		if name := req.IfName; len(name) > 15 || name == "." || name == ".." || strings.ContainsAny(name, "/:% \t\n\v\f\r") {
			return nil, cni.Errorf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME %.40q cannot name an interface: use one such as eth0", name)
		}
		return s.add(req)
	case cni.Del:
		return nil, s.del(req)
	case cni.Check:
		return nil, s.check(req)
	case cni.GC:
		return nil, s.gc(req)
	default:
		return nil, s.status()
	}
}

func (n *Network) idOf(req *cni.Request) model.ID {
	return model.IDOf(n.config.Bridge, req.ContainerID, req.IfName)
}

func (n *Network) wiring(id model.ID, p model.Pod) pipeline.Pod {
	addrs := make([]netip.Addr, len(p.Addresses))
	for i, a := range p.Addresses {
		addrs[i] = a.Prefix.Addr()
	}
	return pipeline.Pod{ID: uint64(id), Port: firstPort + p.Slot, Tenant: n.config.TenantOf(p.Namespace), Addrs: addrs}
}

func openSandbox(req *cni.Request) (*links.Sandbox, error) {
	sandbox, err := links.OpenSandbox(req.NetNS)
	if err != nil {
		return nil, cni.Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is no network namespace that can be entered: %w", req.NetNS, err)
	}
	return sandbox, nil
}
