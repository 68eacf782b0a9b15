package network

import (
	"context"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
)

// A session is one piece of work on a network, with its locks and connections.
// It is not safe for concurrent use.
type session struct {
	// The config that it works by: the caller's, unless the node has a newer one.
	description.Network
	caller *Network
	ctx    context.Context
	// fallback, if set, is the record of the config that it works by whichever is newer.
	fallback *state.Config

	store        *state.Store
	reservations *state.Reservations
	ovs          *bridge.Client

	ovsCtx       context.Context // that of ovs
	stopWatchdog context.CancelFunc
	stopwatch    stopwatch

	// unattached is true while an ADD is undone that has sent the switch nothing, and so does not need it.
	unattached bool
}

func (n *Network) open(ctx context.Context) *session {
	c := n.config.Config
	return &session{
		Network: n.config, caller: n, ctx: ctx,
		store: n.store(), reservations: state.OpenReservations(c.OVSRunDir, c.Bridge),
		ovs: bridge.NewClient(ctx, c.OVSRunDir, c.Bridge), ovsCtx: ctx, stopWatchdog: func() {},
	}
}

// giveUpIfHung makes all that the session asks of Open vSwitch from now on fail if a daemon hangs.
func (s *session) giveUpIfHung() {
	s.ovs.Close()
	s.stopWatchdog()
	s.ovsCtx, s.stopWatchdog = bridge.Watchdog(s.ctx, s.Config.OVSRunDir)
	s.ovs = bridge.NewClient(s.ovsCtx, s.Config.OVSRunDir, s.Config.Bridge)
}

// explain names a hung daemon as the cause of an error, if it is.
func (s *session) explain(err error) error { return bridge.Explain(s.ovsCtx, err) }

func (s *session) close() {
	s.ovs.Close()
	s.stopWatchdog()
	s.reservations.Close()
	s.store.Close()
}

func (s *session) idOf(req *cni.Request) model.ID {
	return model.IDOf(s.Config.Bridge, req.ContainerID, req.IfName)
}

func (s *session) subnets() ipam.Subnets { return s.Config.Subnets }

func (s *session) userspace() bool { return s.Config.Datapath == ovsconfig.Userspace }

// awaitLinkChanges is for after ports have been made. Joining the kernel's
// datapath changes a link, so the switch takes one more pass over its ports. In
// that pass it removes any ingress qdisc, so the pass must be over before the
// bandwidth plugin, or repair, adds one.
func (s *session) awaitLinkChanges() error {
	if s.userspace() {
		return nil
	}
	return s.ovs.Sync()
}

// recordOf returns whichever copy of a pod's record is sound. If both are, it
// prefers the state folder's, unless the first release has written that one anew.
func recordOf(id model.ID, inFolder, inOVSDB string) (model.Pod, bool) {
	pod, ok := state.Decode(id, inFolder)
	if ok && pod.Link != (model.Link{}) {
		return pod, true
	}
	if other, sound := state.Decode(id, inOVSDB); sound && (!ok || other.Slot == pod.Slot) {
		return other, true
	}
	return pod, ok
}
