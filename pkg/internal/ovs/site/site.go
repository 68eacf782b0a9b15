package site

import (
	"context"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// LockLimit is the longest that anything holds the table lock.
const LockLimit = time.Minute

// A Site is a network on this node, for one piece of work. No field is ever set again: a method
// that returns another Site shares its locks and connections. It is not safe for concurrent use.
type Site struct {
	description.Network              // the config that it works by
	Record              state.Config // of that config; zero in the Site from [Network.Open]
	Caller              *Network
	Ctx                 context.Context

	Store        *state.Store
	Reservations *state.Reservations
	OVS          *bridge.Client
}

// Open returns a Site that works by the caller's own config. It takes no lock, and makes no connection yet.
func (n *Network) Open(ctx context.Context) *Site {
	return &Site{
		Network: n.Network, Caller: n, Ctx: ctx,
		Store: n.NewStore(), Reservations: n.NewReservations(), OVS: bridge.NewClient(ctx, n.Config.OVSRunDir, n.Config.Bridge),
	}
}

// By returns the same Site with another config.
func (s Site) By(config description.Network, record state.Config) *Site {
	s.Network, s.Record = config, record
	return &s
}

// Within returns the same Site with another time limit, in which it gives up on a daemon that hangs.
func (s Site) Within(ctx context.Context) *Site {
	s.Ctx = ctx
	s.OVS.GiveUpIfHung(ctx)
	return &s
}

// Close lets go of every lock and connection.
func (s *Site) Close() {
	s.OVS.Close()
	s.Reservations.Close()
	s.Store.Close()
}

// Subnets are those of the built-in allocator.
func (s *Site) Subnets() ipam.Subnets { return s.Config.Subnets }

// Userspace reports whether the bridge is on the userspace datapath.
func (s *Site) Userspace() bool { return s.Config.Datapath == ovsconfig.Userspace }
