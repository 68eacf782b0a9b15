package network

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// A session is one piece of work on a network, with its locks and connections.
// It is not safe for concurrent use.
type session struct {
	*Network
	ctx   context.Context
	store *state.Store

	db     *ovsdb.Conn
	flows  *openflow.Conn
	socket string // tells one start of the bridge from the next
}

func (n *Network) open(ctx context.Context) *session {
	return &session{Network: n, ctx: ctx, store: state.Open(n.config.StateDir, n.config.Bridge)}
}

func (s *session) close() {
	s.hangUp()
	s.store.Close()
}

func (s *session) hangUp() {
	s.db.Close()
	s.flows.Close()
	s.db, s.flows = nil, nil
}

// errDown is in the error for a daemon that is not running.
var errDown = errors.New("is not running")

func (s *session) down(daemon string) error {
	return cni.Errorf(types.ErrTryAgainLater, "Open vSwitch's %s %w in %s: start it (systemctl start openvswitch-switch, or openvswitch), or set ovsRunDir",
		daemon, errDown, s.config.OVSRunDir)
}

func (s *session) dialDB() (err error) {
	if s.db == nil {
		if s.db, err = ovsdb.Dial(s.ctx, filepath.Join(s.config.OVSRunDir, "db.sock")); socket.IsDown(err) {
			return s.down("ovsdb-server")
		}
	}
	return err
}

func (s *session) dialFlows() (err error) {
	if s.flows != nil {
		return nil
	}
	path := s.managementSocket()
	if s.flows, err = openflow.Dial(s.ctx, s.anyListener()); socket.IsDown(err) {
		s.flows, err = openflow.Dial(s.ctx, path)
	}
	if socket.IsDown(err) {
		return cni.Errorf(types.ErrTryAgainLater, "the bridge %s %w: see that ovs-vswitchd is, and look in its log", s.config.Bridge, errDown)
	}
	var st unix.Stat_t
	_ = unix.Stat(path, &st) // if it has just gone, so has the connection
	s.socket = fmt.Sprint(st.Ino, st.Mtim.Sec, st.Mtim.Nsec)
	return err
}

// dialControl connects to ovs-vswitchd's control socket, whose name holds its
// process ID. Those of dead ones may still lie about.
func (s *session) dialControl() (*ovsdb.Conn, error) {
	entries, _ := os.ReadDir(s.config.OVSRunDir)
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, "ovs-vswitchd.") && strings.HasSuffix(name, ".ctl") {
			if conn, err := ovsdb.Dial(s.ctx, filepath.Join(s.config.OVSRunDir, name)); !socket.IsDown(err) {
				return conn, err
			}
		}
	}
	return nil, s.down("ovs-vswitchd")
}

func (s *session) checkSwitchRuns() error {
	conn, err := s.dialControl()
	conn.Close()
	return err
}

// seal returns the flow that says the bridge was repaired for this config, and
// with an IPAM plugin for these gateways. It covers the start of the switch
// too, since a restart script may carry flows over, but not qdiscs.
func (s *session) seal(addresses []model.Address) openflow.Flow {
	parts := []string{fmt.Sprint(s.fingerprint), s.socket}
	if s.config.IPAM != "" {
		parts = append(parts, fmt.Sprint(gatewaysOf(addresses)))
	}
	return pipeline.Seal(digest.Of(parts...))
}

// settle returns once no verdict that the datapath cached before the call still
// applies. A barrier does not promise that.
//
// It waits for the end of two rounds of revalidation, since the first may have
// begun too early. Rounds are half a second apart unless flows change, so it
// keeps rewriting one that is already there. Purging the cache would be
// quicker, but every other pod would pay for it.
func (s *session) settle(harmless openflow.Flow) error {
	control, err := s.dialControl()
	if err != nil {
		return err
	}
	defer control.Close()
	done := make(chan error, 1)
	go func() { done <- cmp.Or(control.Call("revalidator/wait"), control.Call("revalidator/wait")) }()
	for {
		if _, err := s.flows.Exchange(openflow.Add(harmless)); err != nil {
			return err
		}
		select {
		case err := <-done:
			return err
		case <-time.After(4 * time.Millisecond):
		}
	}
}

func additions(flows []openflow.Flow) []openflow.Message {
	messages := make([]openflow.Message, len(flows))
	for i, f := range flows {
		messages[i] = openflow.Add(f)
	}
	return messages
}
