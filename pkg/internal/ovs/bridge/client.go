// Package bridge is the switch's side of the OVS network: a bridge's rows in
// OVSDB, its flows, and the two daemons that hold them.
package bridge

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
)

// A Client talks to Open vSwitch about one bridge. It connects when first asked
// to, and its connections fail once its context ends. It is not safe for concurrent use.
type Client struct {
	ctx          context.Context
	stopWatchdog context.CancelFunc
	name, runDir string

	db    *ovsdb.Conn
	flows *openflow.Conn
	start string
}

// NewClient returns a client for the bridge of that name, whose daemons have their sockets in runDir.
func NewClient(ctx context.Context, runDir, name string) *Client {
	return &Client{ctx: ctx, stopWatchdog: func() {}, runDir: runDir, name: name}
}

// Close is for when the client is no longer needed.
func (c *Client) Close() {
	c.Disconnect()
	c.stopWatchdog()
}

// Reset makes it a new client, with another context.
func (c *Client) Reset(ctx context.Context) {
	c.Close()
	c.ctx = ctx
}

// Disconnect ends the connections. The client may be used again.
func (c *Client) Disconnect() {
	c.db.Close()
	c.db = nil
	c.CloseFlows()
}

// CloseFlows ends the connection to the bridge.
func (c *Client) CloseFlows() {
	c.flows.Close()
	c.flows = nil
}

// ErrDown is in the error for a daemon, or a bridge, that is not running.
var ErrDown = errors.New("is not running")

const dbDaemon, switchDaemon = "ovsdb-server", "ovs-vswitchd"

func down(daemon, runDir string) error {
	return cni.Errorf(types.ErrTryAgainLater, "Open vSwitch's %s %w in %s: start it (systemctl start openvswitch-switch, or openvswitch), look at the node's sluice-switch pod, or set ovsRunDir",
		daemon, ErrDown, runDir)
}

func dialDB(ctx context.Context, runDir string) (*socket.Conn, error) {
	conn, err := socket.Dial(ctx, filepath.Join(runDir, "db.sock"))
	if socket.IsDown(err) {
		return nil, down(dbDaemon, runDir)
	}
	return conn, err
}

// dialControl connects to ovs-vswitchd's control socket, whose name holds its
// process ID. Those of dead ones may still lie about.
func dialControl(ctx context.Context, runDir string) (*socket.Conn, error) {
	entries, err := os.ReadDir(runDir)
	if err != nil && !socket.IsDown(err) {
		return nil, err
	}
	for _, entry := range entries {
		if name := entry.Name(); strings.HasPrefix(name, switchDaemon+".") && strings.HasSuffix(name, ".ctl") {
			if conn, err := socket.Dial(ctx, filepath.Join(runDir, name)); !socket.IsDown(err) {
				return conn, err
			}
		}
	}
	return nil, down(switchDaemon, runDir)
}

func (c *Client) control() (*ovsdb.Conn, error) {
	conn, err := dialControl(c.ctx, c.runDir)
	if err != nil {
		return nil, err
	}
	return ovsdb.NewConn(conn), nil
}

// DialDB connects to ovsdb-server, unless it has already.
func (c *Client) DialDB() error {
	if c.db != nil {
		return nil
	}
	conn, err := dialDB(c.ctx, c.runDir)
	if err == nil {
		c.db = ovsdb.NewConn(conn)
	}
	return err
}

// DialFlows connects to the bridge, unless it has already. It does not wait for
// the switch, so the greeting overlaps whatever the caller does next.
func (c *Client) DialFlows() (err error) {
	if c.flows != nil {
		return nil
	}
	if c.flows, err = openflow.Dial(c.ctx, filepath.Join(c.runDir, listenerName(c.name, rand.IntN(listeners)))); socket.IsDown(err) {
		c.flows, err = openflow.Dial(c.ctx, c.managementSocket())
	}
	if socket.IsDown(err) {
		return cni.Errorf(types.ErrTryAgainLater, "the bridge %s %w: see that ovs-vswitchd is, and look in its log", c.name, ErrDown)
	}
	var st unix.Stat_t
	_ = unix.Stat(c.managementSocket(), &st) // if it has just gone, so has the connection
	c.start = fmt.Sprint(st.Ino, st.Mtim.Sec, st.Mtim.Nsec)
	return err
}

// Start tells one start of the bridge from the next, by the management socket
// that the switch makes anew each time. It is set by [Client.DialFlows].
func (c *Client) Start() string { return c.start }

func (c *Client) managementSocket() string { return filepath.Join(c.runDir, c.name+".mgmt") }

// listeners is how many OpenFlow sockets a bridge gets beside its own. The
// switch accepts one connection from each in a pass over all its ports, so
// with only one, a burst of n pods would cost it n passes.
const listeners = 16

func listenerName(bridge string, i int) string { return fmt.Sprintf("%s.of%d", bridge, i) }

// Listeners returns the targets of those sockets. dir is [Client.SocketDir].
func Listeners(dir, bridge string) []string {
	targets := make([]string, listeners)
	for i := range targets {
		targets[i] = "punix:" + dir + listenerName(bridge, i)
	}
	return targets
}

// SocketDir returns the run folder as the switch spells it, with its closing
// slash. The switch takes no other spelling for a socket to listen on. Until
// there is a connection to the bridge, it is the client's own spelling.
func (c *Client) SocketDir() string {
	if c.flows != nil {
		if dir, _ := filepath.Split(c.flows.BoundPath()); dir != "" {
			return dir
		}
	}
	return c.runDir + "/"
}
