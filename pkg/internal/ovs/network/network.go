// Package network is the verbs of the sluice-ovs delegate, and the inspection
// and repair that the agent and sluicectl share with them.
//
// An ADD assumes that the bridge is set up, and checks that along the way at no
// cost in round trips to the switch. Only if it is not does the ADD stop for a
// repair, which is also how the bridge is first made.
package network

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A Network is one bridge and its pods, as one caller's config has them. It is safe for concurrent use.
type Network struct {
	config description.Network
	plugin ipam.Plugin
	began  time.Time // the config is no newer than this
	file   string    // that it is from, if the caller read it there
}

// New returns the network of that name. cniPath is where an IPAM plugin is.
func New(name string, config *ovsconfig.Config, cniPath []string) *Network {
	keys := maps.Clone(config.Keys)
	keys["name"] = cni.Quote(name)
	if !keys.Has("cniVersion") {
		keys["cniVersion"] = cni.Quote("1.0.0")
	}
	env := cni.Env(os.Environ()).With("CNI_PATH", strings.Join(cniPath, string(filepath.ListSeparator)))
	return &Network{config: description.NewNetwork(name, config), plugin: ipam.Plugin{Type: config.IPAM, Env: env, Keys: keys}, began: time.Now()}
}

// From returns the same network, known to be what that config file says.
func (n Network) From(file string) *Network {
	n.file, _ = filepath.Abs(file) // without it the file is only not consulted
	return &n
}

// A Delegate answers one CNI call.
type Delegate struct {
	// Began is when the runtime made the call, and so the latest that it can have read the config. See [CallBegan].
	Began time.Time
	// Chained reports whether another plugin of the chain takes a capability. It is nil if the chain cannot be seen.
	Chained func(capability string) bool
	// Step, if set, is told the time of each step of an ADD or DEL.
	Step func(command, name string, took time.Duration)
}

// Serve answers the call. Only ADD has a result.
func (d Delegate) Serve(ctx context.Context, req *cni.Request, caller invoke.Caller) (result []byte, err error) {
	var config *ovsconfig.Config
	if req.Command == cni.Del || req.Command == cni.GC {
		config = ovsconfig.ForDel(req.Config) // pods must stay deletable after any mistake
	} else if config, err = ovsconfig.FromObject(req.Config); err != nil {
		return nil, err
	}
	if _, err := req.NetNSIdentity(); err != nil {
		return nil, err
	}
	n := &Network{
		config: description.NewNetwork(req.Network, config), began: d.Began,
		plugin: ipam.Plugin{Type: config.IPAM, Caller: caller, Env: req.Env, Keys: config.Keys},
	}
	s := n.open(ctx)
	defer s.close()
	if d.Step != nil && (req.Command == cni.Add || req.Command == cni.Del) {
		s.stopwatch = stopwatch{report: func(name string, took time.Duration) { d.Step(req.Command, name, took) }}
		s.stopwatch.begin(stepPrepare)
		defer s.stopwatch.stop()
	}
	switch req.Command {
	case cni.Add:
		return s.add(req, d.Chained)
	case cni.Del:
		return nil, s.del(req)
	case cni.Check:
		return nil, s.check(req, d.Chained)
	case cni.GC:
		return nil, s.gc(req)
	default:
		return nil, s.status()
	}
}

// CallBegan returns when the runtime made a call that reached this process at
// the given time. It allows for any plugins before this one: a runtime makes the
// pod's namespace just before it calls the first.
func CallBegan(req *cni.Request, reached time.Time) time.Time {
	if req.Command == cni.Add && req.Config.Has("prevResult") {
		if info, err := os.Stat(req.NetNS); err == nil && info.ModTime().Before(reached) {
			return info.ModTime()
		}
	}
	return reached
}

func (n *Network) store() *state.Store {
	return state.Open(n.config.Config.StateDir, n.config.Config.Bridge)
}

// Usage describes the built-in allocator's subnets. It takes no lock.
func (n *Network) Usage() ([]model.Usage, error) {
	table, err := n.store().PeekTable()
	if err != nil {
		return nil, err
	}
	var usage []model.Usage
	for _, subnet := range n.config.Config.Subnets {
		usage = append(usage, model.Usage{Subnet: subnet, Used: len(table.Leases()), Size: ipam.Capacity(subnet)})
	}
	return usage, nil
}

func openSandbox(req *cni.Request) (*links.Sandbox, error) {
	sandbox, err := links.OpenSandbox(req.NetNS)
	if err != nil {
		return nil, cni.Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is no network namespace that can be entered: %w", req.NetNS, err)
	}
	return sandbox, nil
}
