// Package site is one bridge on one node: the config that is in force there, its
// stores, its locks and the connections to its switch.
//
// A [Network] is a config as one caller has it. Opening it gives a [Site], on which that
// caller does one piece of work. A Site's config never changes.
package site

import (
	"maps"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A Network is one bridge and its pods, as one caller's config has them. It is safe for concurrent use.
type Network struct {
	description.Network
	Plugin ipam.Plugin
	Began  time.Time // the config is no newer than this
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
	return &Network{Network: description.NewNetwork(name, config), Plugin: ipam.Plugin{Type: config.IPAM, Env: env, Keys: keys}, Began: time.Now()}
}

// From returns the same network, known to be what that config file says.
func (n Network) From(file string) *Network {
	n.file, _ = filepath.Abs(file) // without it the file is only not consulted
	return &n
}

// NewStore returns a handle on the state folder.
func (n *Network) NewStore() *state.Store {
	return state.Open(n.Config.StateDir, n.Config.OVSRunDir, n.Config.Bridge)
}

// NewReservations returns a handle on the locks that outlive the state folder.
func (n *Network) NewReservations() *state.Reservations {
	return state.OpenReservations(n.Config.OVSRunDir, n.Config.Bridge)
}

// HasAgent reports whether an agent keeps the network repaired.
func (n *Network) HasAgent() bool { return n.NewReservations().AgentRuns() }

// Usage describes the built-in allocator's subnets. It takes no lock.
func (n *Network) Usage() ([]model.Usage, error) {
	table, err := n.NewStore().PeekTable()
	if err != nil {
		return nil, err
	}
	var usage []model.Usage
	for _, subnet := range n.Config.Subnets {
		usage = append(usage, model.Usage{Subnet: subnet, Used: table.Used(), Size: ipam.Capacity(subnet)})
	}
	return usage, nil
}
