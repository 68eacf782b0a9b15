package node

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
)

// A Daemon is one of Open vSwitch's two processes.
type Daemon string

// The daemons of a node.
const (
	OVSDBServer Daemon = "ovsdb-server"
	VSwitchd    Daemon = "ovs-vswitchd"
)

// Database is where a node keeps the Open vSwitch database.
const Database = "/var/lib/openvswitch/conf.db"

const ovsRunDir = "/run/openvswitch"

var ovsEnv = []string{"OVS_RUNDIR=" + ovsRunDir, "OVS_LOGDIR=/var/log", "OVS_DBDIR=/var/lib/openvswitch", "OVS_SYSCONFDIR=/var/lib"}

// StartDaemon starts a daemon that is not running, and returns once it answers.
// It makes a new database if there is none. The daemon logs to /var/log.
func (n *Node) StartDaemon(ctx context.Context, d Daemon) error {
	start := []string{string(d), "--pidfile", "--detach", "--log-file", "-vsyslog:off", "-vconsole:err"}
	var commands [][]string
	switch {
	case d == OVSDBServer:
		if _, err := os.Stat(n.Path(Database)); err != nil {
			commands = append(commands, []string{"ovsdb-tool", "create", Database})
		}
		commands = append(commands, append(start, "--remote=punix:"+ovsRunDir+"/db.sock", Database), []string{"ovs-vsctl", "--no-wait", "init"})
	case n.options.KernelDatapath:
		commands = append(commands, start)
	default:
		commands = append(commands, append(start, "--disable-system"))
	}

	if err := errors.Join(os.MkdirAll(n.Path(ovsRunDir), 0o755), os.MkdirAll(n.Path("/var/lib/openvswitch"), 0o755)); err != nil {
		return err
	}
	for _, command := range commands {
		if _, err := n.Run(ctx, command[0], command[1:]...); errors.Is(err, exec.ErrNotFound) {
			return fmt.Errorf("%w; install Open vSwitch (the package openvswitch-switch or openvswitch)", err)
		} else if err != nil {
			return err
		}
	}
	return nil
}

// PID returns a daemon's process ID within the node.
func (n *Node) PID(d Daemon) (int, error) {
	text, err := os.ReadFile(n.Path(fmt.Sprintf("%s/%s.pid", ovsRunDir, d)))
	if err != nil {
		return 0, fmt.Errorf("%s is not running: %w", d, err)
	}
	return strconv.Atoi(strings.TrimSpace(string(text)))
}
