//go:build e2e

package cluster

import (
	"bufio"
	_ "embed"
	"fmt"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/containernetworking/plugins/pkg/ns"
	"github.com/safchain/ethtool"
	"golang.org/x/sys/unix"
)

//go:embed node.sh
var nodeScript string

// joinScript runs a command in the cgroups listed, one a line, in its first argument.
const joinScript = `printf '%s\n' "$1" | while read -r dir; do echo $$ >"$dir/cgroup.procs"; done; shift; exec "$@"`

// A Node is a host on the cluster's network, with namespaces and cgroups of its own, or a kernel of its own.
type Node struct {
	Name    string
	Address string

	cluster *Cluster
	first   *exec.Cmd
	isGuest bool
	pid     int
	cgroups []string
	daemons []*exec.Cmd
	runtime string   // the folder of its containerd
	cpus    int      // that it may use; 0 for all
	kubelet []string // its command line
}

// cgroupSerial keeps the cgroups of one cluster's nodes apart from an earlier one's.
var cgroupSerial int

func (c *Cluster) newNode(name string) *Node {
	c.nodes++
	return &Node{Name: name, Address: fmt.Sprintf("192.0.2.%d", 10+c.nodes), cluster: c}
}

// unplug is for a dead node, whose namespace can linger, and must not answer for its address.
func unplug(link string) {
	_ = exec.Command("sh", "-c", `ip link del "$0"; ip neighbour flush dev lan`, link).Run()
}

// AddHost makes a node on which nothing runs yet.
func (c *Cluster) AddHost(t *testing.T, name string) *Node {
	t.Helper()
	cgroupSerial++
	n := c.newNode(name)
	roots := children(strings.Split(os.Getenv(cgroupsVar), "\n"), fmt.Sprintf("node%d", cgroupSerial))
	Must(t, makeCgroups(roots))

	first := inCgroups(roots, "unshare", "--cgroup", "bash", "-c", nodeScript, "node.sh", name, c.dir)
	first.SysProcAttr = &syscall.SysProcAttr{Cloneflags: namespaces}
	first.Stderr = os.Stderr
	_, err := first.StdinPipe()
	Must(t, err)
	said, err := first.StdoutPipe()
	Must(t, err)
	Must(t, first.Start())
	n.first = first
	c.t.Cleanup(n.Stop)
	if line, _ := bufio.NewReader(said).ReadString('\n'); line != "ready\n" {
		t.Fatalf("the node %s did not start", name)
	}
	n.pid, n.cgroups = first.Process.Pid, children(roots, "system")
	Must(t, makeCgroups(n.cgroups))

	link := fmt.Sprintf("node%d", cgroupSerial)
	_, err = output(exec.Command("ip", "link", "add", link, "master", "lan", "up", "type", "veth", "peer", "eth0", "netns", strconv.Itoa(n.pid)))
	Must(t, err)
	c.t.Cleanup(func() { unplug(link) })
	// The userspace datapath takes frames as they come, so their checksums must be finished.
	features, err := ethtool.NewEthtool()
	Must(t, err)
	defer features.Close()
	Must(t, features.Change(link, map[string]bool{"tx-checksum-ip-generic": false}))
	n.Sh(t, `ip link set eth0 up; ip address add "$1/24" dev eth0; ip route add default via "$2"`, n.Address, controlPlane)
	return n
}

// confine keeps the node's daemons and pods to the first few of the CPUs that the tests may use. That must
// follow the kubelet's start, which gives its pods' cgroup all of the machine's.
func (n *Node) confine(t *testing.T) {
	t.Helper()
	if n.cpus == 0 {
		return
	}
	var allowed unix.CPUSet
	Must(t, unix.SchedGetaffinity(0, &allowed))
	var cpus []string
	for cpu := 0; len(cpus) < min(n.cpus, allowed.Count()); cpu++ {
		if allowed.IsSet(cpu) {
			cpus = append(cpus, strconv.Itoa(cpu))
		}
	}
	Await(t, "the node's cpuset", func() error {
		// In version 1 no cgroup may have a CPU that its parent lacks.
		_, err := n.TrySh(`cd /sys/fs/cgroup; [ -e cgroup.controllers ] || cd cpuset; test -d kubepods/besteffort
			for dir in $(find system kubepods -depth -type d); do [ ! -e "$dir/cpuset.cpus" ] || echo "$1" >"$dir/cpuset.cpus"; done`, strings.Join(cpus, ","))
		return err
	})
}

// Stop ends all that runs on the node.
func (n *Node) Stop() {
	if n.first.ProcessState != nil {
		return
	}
	n.saveLogs()
	// The daemons end with the node. Killed before it, their nsenter parents
	// would leave zombies that keep the node from ending.
	kill(n.first)
	for _, daemon := range n.daemons {
		if n.isGuest { // which says no goodbye
			_ = daemon.Process.Kill()
		}
		_ = daemon.Wait()
	}
}

// StartOVS starts the node's Open vSwitch. The machine need not have the kernel
// module, so this is the userspace datapath, whose tunnels need the node's
// address on a bridge.
func (n *Node) StartOVS(t *testing.T) {
	t.Helper()
	n.Sh(t, "ovsdb-tool create /var/lib/conf.db")
	n.startOVSDaemons(t)
	n.Sh(t, `ip address flush dev eth0
		ip link set eth0 arp off
		ovs-vsctl add-br uplink -- set bridge uplink datapath_type=netdev "other-config:hwaddr=02:00:00:00:01:${1##*.}" -- add-port uplink eth0
		ip link set uplink up; ip address add "$1/24" dev uplink; ip route add default via "$2"`, n.Address, controlPlane)
}

// RestartOVS kills Open vSwitch and starts it again in a new run folder, as a
// service manager may.
func (n *Node) RestartOVS(t *testing.T) {
	t.Helper()
	n.Sh(t, `for pid in $(cat /run/openvswitch/*.pid); do
			kill -KILL "$pid"
			while [ -e "/proc/$pid" ]; do sleep 0.05; done
		done
		rm -r /run/openvswitch`)
	n.startOVSDaemons(t)
}

func (n *Node) startOVSDaemons(t *testing.T) {
	t.Helper()
	n.Sh(t, `mkdir /run/openvswitch
		ovsdb-server --pidfile --detach -vsyslog:off --remote=punix:/run/openvswitch/db.sock /var/lib/conf.db
		ovs-vsctl --no-wait init
		ovs-vswitchd --pidfile --detach --disable-system -vsyslog:off -vconsole:off --log-file=/var/log/ovs-vswitchd.log`)
}

func inCgroups(dirs []string, command ...string) *exec.Cmd {
	return exec.Command("sh", append([]string{"-ec", joinScript, "join", strings.Join(dirs, "\n")}, command...)...)
}

// Command prepares a command that runs on the node.
func (n *Node) Command(command ...string) *exec.Cmd {
	cmd := inCgroups(n.cgroups, append([]string{"nsenter", "--all", "--target", strconv.Itoa(n.pid)}, command...)...)
	if n.isGuest {
		cmd = exec.Command(Path("bin/e2e/remote"), append([]string{n.Address}, command...)...)
	}
	cmd.Env = []string{"PATH=" + n.runtime + os.Getenv("PATH"), "TMPDIR=/run", "HOME=/run"}
	return cmd
}

// Daemon starts a command on the node that runs until the cluster ends.
func (n *Node) Daemon(name string, command ...string) {
	n.daemons = append(n.daemons, n.cluster.start(n.Name+"-"+name, n.Command(command...)))
}

// TrySh runs a shell script on the node, and returns its output.
func (n *Node) TrySh(script string, args ...string) (string, error) {
	out, err := output(n.Command(append([]string{"sh", "-ec", script, "sh"}, args...)...))
	if err != nil {
		err = fmt.Errorf("on %s: %s: %w", n.Name, script, err)
	}
	return out, err
}

// Sh is [Node.TrySh] for a script that must succeed.
func (n *Node) Sh(t *testing.T, script string, args ...string) string {
	t.Helper()
	out, err := n.TrySh(script, args...)
	Must(t, err)
	return out
}

// InNetwork runs f on a thread that is in the node's network namespace. Sockets that f opens stay there.
func (n *Node) InNetwork(f func() error) error {
	return ns.WithNetNSPath(fmt.Sprintf("/proc/%d/ns/net", n.pid), func(ns.NetNS) error { return f() })
}

// File returns the name by which the tests can reach a file of a node that is no guest.
func (n *Node) File(name string) string { return fmt.Sprintf("/proc/%d/root%s", n.pid, name) }

// WriteFile puts a file on the node in one step.
func (n *Node) WriteFile(t *testing.T, name, content string) {
	t.Helper()
	n.Sh(t, `printf %s "$2" >"$1.new"; mv "$1.new" "$1"`, name, content)
}
