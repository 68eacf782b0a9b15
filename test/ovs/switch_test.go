package ovs_test

import (
	"errors"
	"fmt"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A switchPod is a sluice-switch in a node.
type switchPod struct {
	site    *site
	id, log string
	cmd     *exec.Cmd
	wait    func() error
}

func newBareNode(t *testing.T, number int) *site {
	return &site{Node: rig.NewNode(t, node.Options{}), t: t, number: number}
}

func (s *site) switchCommand(id string, args ...string) *exec.Cmd {
	cmd := exec.Command(filepath.Join(rig.BinDir(), "sluice-switch"), args...)
	cmd.Env = append(os.Environ(), "POD_UID="+id, "PATH="+os.Getenv("PATH")+":/usr/sbin")
	// All but the first have the image's Open vSwitch, since 3.1.0 makes its tunnel anew at each start.
	if image := filepath.Join(rig.Root(), "bin", "ovs-trixie"); !userspace && id != "first" {
		cmd.Env = append(cmd.Env, "PATH="+image+"/bin", "OVS_PKGDATADIR="+image+"/root/usr/share/openvswitch")
	}
	return cmd
}

func (s *site) launchSwitch(id string, cmd *exec.Cmd) *switchPod {
	p := &switchPod{site: s, id: id, log: filepath.Join(s.t.TempDir(), "switch.log"), cmd: cmd, wait: sync.OnceValue(cmd.Wait)}
	log, err := os.Create(p.log)
	must(s.t, err)
	cmd.Stderr = log
	must(s.t, errors.Join(s.Do(cmd.Start), log.Close()))
	s.t.Cleanup(func() {
		if _ = p.end(unix.SIGKILL); s.t.Failed() {
			s.t.Logf("the switch %s said:\n%s", id, p.said())
		}
	})
	return p
}

// startSwitch returns once its probe passes.
func (s *site) startSwitch(id string, flags ...string) *switchPod {
	s.t.Helper()
	p := s.launchSwitch(id, s.switchCommand(id, append(flags, "--datapath", datapath)...))
	p.awaitLog("msg=", 1)
	rig.Eventually(s.t, "the switch "+id, p.probe)
	return p
}

func (p *switchPod) probe() error { return p.site.Do(p.site.switchCommand(p.id, "--started").Run) }

func (p *switchPod) end(signal unix.Signal) error {
	_ = p.cmd.Process.Signal(signal) // it may have ended
	return p.wait()
}

func (p *switchPod) said() string {
	said, _ := os.ReadFile(p.log)
	return string(said)
}

const switchRuns = "the switch is running"

func (p *switchPod) awaitLog(phrase string, times int) {
	p.site.t.Helper()
	rig.Eventually(p.site.t, fmt.Sprintf("the switch %s to say %q", p.id, phrase), func() error {
		if got := strings.Count(p.said(), phrase); got < times {
			return fmt.Errorf("it has %d times of %d", got, times)
		}
		return nil
	})
}

func (s *site) wantNoRestoreWait() {
	s.t.Helper()
	if keys := s.Must("ovs-vsctl", "get", "Open_vSwitch", ".", "other_config"); strings.Contains(keys, "flow-restore-wait") {
		s.t.Errorf("the switch has %s", keys)
	}
}

// On the userspace datapath packets are lost while the switch is down, so there it shows only that all comes back.
func TestSwitchPodRestartsLoseNoPacket(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	var pod *switchPod
	l.newNode = func(t *testing.T, number int) *site {
		if number > 1 {
			return newNode(t, number)
		}
		s := newBareNode(t, number)
		pod = s.startSwitch("first")
		return s
	}
	sites := l.cluster(2, v4, keys{"tenants": tenants, "clusterCIDRs": clusterCIDRs}, bandwidth)
	s := sites[0]
	agent := s.startAgent()
	members := []member{s.member("shop", "shop"), s.member("shop-a", "shop"), sites[1].member("shop", "shop"), s.member("bank", "bank"), sites[1].member("default", global)}
	client, near, far, slow := members[0], members[1], members[2], s.add(limited(s.Pod("shop", "slow")))
	resolve(t, sites)
	s.expose(near.Pod, far.Pod)
	serve(t, near, far, l)

	var streams []*numberedStream
	idle := connect(t, client, netip.AddrPortFrom(serviceOf(near.Addr(v4)), echoPort))
	for _, f := range families {
		for _, to := range []netip.Addr{near.Addr(f), serviceOf(near.Addr(f)), far.Addr(f), serviceOf(far.Addr(f)), lanAddr(outside, f)} {
			conn, err := dial(client, "udp", netip.AddrPortFrom(to, echoPort))
			must(t, errors.Join(err, echo(conn, 100), echo(conn, 100)))
			if !userspace {
				streams = append(streams, startNumberedStream(t, conn))
			}
		}
	}

	for _, upset := range []struct {
		name  string
		cause func()
	}{
		{"an upgrade", func() {
			agent.awaitMetric("sluice_ovs_healthy 1")
			old := pod
			pod = s.startSwitch("second")
			must(t, old.end(unix.SIGTERM))
		}},
		{"a crash of ovs-vswitchd", func() { s.signal(node.VSwitchd, "KILL"); pod.awaitLog(switchRuns, 2) }},
		{"a crash of ovsdb-server", func() { s.signal(node.OVSDBServer, "KILL"); pod.awaitLog(switchRuns, 3) }},
		{"a deleted pod", func() { must(t, pod.end(unix.SIGTERM)); pod = s.startSwitch("third") }},
		{"a killed pod", func() { _ = pod.end(unix.SIGKILL); pod = s.startSwitch("third") }},
		{"an upgrade that fails", func() {
			cmd := s.switchCommand("broken", "--datapath", datapath)
			cmd.Env = append(cmd.Env, "PATH=/nowhere")
			broken := s.launchSwitch("broken", cmd)
			wantError(t, errors.Join(broken.wait(), errors.New(broken.said())), 0, "exit status 1", "ovsdb-tool")
			wantError(t, broken.probe(), 0, "exit status 1")
			pod.awaitLog(switchRuns, 2)
		}},
	} {
		t.Log("after: ", upset.name)
		upset.cause()
		s.awaitAgent(slow)
		s.wantNoRestoreWait()
		must(t, s.shaping(slow))
		talk(t, client, near.Addr(v6), client.Addr(v6))
	}
	var lost []string
	for _, stream := range streams {
		lost = append(lost, stream.lost()...)
	}
	// The switch ends its wait by emptying the cache, which takes a packet that is between two of its lookups just then.
	if t.Log("lost: ", lost); len(lost) > 2 {
		t.Errorf("%d datagrams are lost", len(lost))
	}
	must(t, echo(idle, 1000))
	resolve(t, sites)
	checkPolicy(t, members, direct)
	agent.wantStatus(true)
}

// shortTimeout must still outlast a start of the daemons, which is slow in the guest.
var shortTimeout = map[bool]string{true: "10s", false: "30s"}[userspace]

func TestSwitchPodGivesWayOnlyToOneThatGetsItsFlows(t *testing.T) {
	t.Parallel()
	s := newBareNode(t, 1).wrapped(keys{})
	old := s.startSwitch("first")
	a := s.MustAdd("shop", "a")
	next := s.launchSwitch("second", s.switchCommand("second", "--datapath", "netdev", "--timeout", shortTimeout))
	next.awaitLog("waiting for sluice-agent", 1)
	must(t, s.Ping(rig.Context(t), a.Addr(v4)))

	// An agent that is there, and does nothing.
	must(t, next.cmd.Process.Signal(unix.SIGSTOP))
	agent := s.startAgent()
	agent.awaitMetric("sluice_ovs_healthy 1")
	agent.signal(unix.SIGSTOP)
	must(t, next.cmd.Process.Signal(unix.SIGCONT))
	wantError(t, errors.Join(next.wait(), errors.New(next.said())), 0, "exit status 1", "has got no flows")
	agent.signal(unix.SIGCONT)
	old.awaitLog(switchRuns, 2)
	s.awaitAgent(a)

	// The bridge keeps its datapath.
	s.launchSwitch("third", s.switchCommand("third", "--datapath", "netdev")).awaitLog(switchRuns, 1)
	awaitPing(t, s, a.Addr(v4))
	s.wantNoRestoreWait()
}

func TestSwitchPodWaitsForNoAgentOnceTheOldOneHasGone(t *testing.T) {
	t.Parallel()
	s := newBareNode(t, 1).wrapped(keys{})
	old := s.startSwitch("first")
	a := s.MustAdd("shop", "a")
	next := s.launchSwitch("second", s.switchCommand("second", "--datapath", datapath, "--timeout", shortTimeout))
	next.awaitLog("waiting for sluice-agent", 1)
	must(t, old.end(unix.SIGTERM))
	next.awaitLog(switchRuns, 1)
	must(t, s.MustAdd("shop", "b").Ping(rig.Context(t), a.Addr(v4)))
}

func TestSwitchPodNeverWaitsForGood(t *testing.T) {
	t.Parallel()
	s := newBareNode(t, 1).wrapped(keys{})
	pod := s.startSwitch("first")
	a := s.MustAdd("shop", "a")

	// As one that was killed while it waited leaves it. With no agent, nothing puts the flows back.
	s.Must("ovs-vsctl", "set", "Open_vSwitch", ".", "other_config:flow-restore-wait=true")
	s.newAgent().wantStatus(false, "flow-restore-wait is set")
	_ = pod.end(unix.SIGKILL)
	pod = s.startSwitch("first", "--timeout", shortTimeout)
	s.wantNoRestoreWait()
	must(t, s.MustAdd("shop", "b").Ping(rig.Context(t), a.Addr(v4)))

	s.sh("rm /run/openvswitch/db.sock")
	pod.awaitLog("is not running", 1)
	pod.awaitLog(switchRuns, 2)
	s.signal(node.VSwitchd, "STOP")
	pod.awaitLog("does not answer", 1)
	pod.awaitLog(switchRuns, 3)

	must(t, pod.end(unix.SIGTERM))
	must(t, os.WriteFile(s.Path("/run/sluice-switch/conf.db"), []byte("damaged"), 0o600))
	s.startSwitch("second").awaitLog("an empty database", 1)
	must(t, s.MustAdd("shop", "c").Ping(rig.Context(t), a.Addr(v4)))
}

func TestSwitchPodLeavesANodeItsOwn(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{})
	s.MustAdd("shop", "a")
	before := s.signal(node.VSwitchd, "0")
	pod := s.startSwitch("first")
	pod.awaitLog("has its own Open vSwitch", 1)
	must(t, pod.end(unix.SIGTERM))
	if s.signal(node.VSwitchd, "0") != before {
		t.Error("the node's switch has restarted")
	}

	// As while its service restarts.
	s.kill(node.VSwitchd, node.OVSDBServer)
	s.sh("rm -r /run/openvswitch")
	pod = s.startSwitch("second")
	pod.awaitLog("has its own Open vSwitch", 1)
	must(t, pod.end(unix.SIGTERM))
	s.sh("test ! -e /run/openvswitch; test ! -e /run/sluice-switch")
}

func TestSwitchPodGoesWithTheLastBridge(t *testing.T) {
	t.Parallel()
	s := newBareNode(t, 1).wrapped(keys{})
	pod := s.startSwitch("first")
	s.del(s.MustAdd("shop", "a"))
	s.Must("ovs-vsctl", "del-br", "sluice0")
	must(t, pod.end(unix.SIGTERM))
	s.sh("test ! -e /run/sluice-switch")
	s.startSwitch("second").awaitLog(switchRuns, 1)
}

// Which of the two it shows depends on the kernel: make test-kernel has the module.
func TestSwitchPodNeverFallsToUserspaceUnasked(t *testing.T) {
	t.Parallel()
	s := newBareNode(t, 1)
	pod := s.launchSwitch("first", s.switchCommand("first"))
	pod.awaitLog("\n", 1)
	if _, err := os.Stat("/sys/module/openvswitch"); err == nil {
		pod.awaitLog("datapath=system", 1)
		return
	}
	wantError(t, errors.Join(pod.wait(), errors.New(pod.said())), 0, "exit status 1", "has no openvswitch module")
	s.sh("test ! -e /run/openvswitch")
}
