package ovs_test

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"

	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// kill ends daemons of the node with SIGKILL, which leaves their sockets behind.
func (s *site) kill(daemons ...node.Daemon) {
	s.t.Helper()
	for _, d := range daemons {
		s.awaitEnd(string(d), s.signal(d, "KILL"))
	}
}

// killRepairer ends the agent that sluicectl install has started, which would repair a test's damage at any moment.
func (s *site) killRepairer() {
	s.t.Helper()
	var pid int
	_, err := fmt.Sscanf(s.sh("find /proc/[0-9]*/exe -lname /run/bin/sluice-agent 2>/dev/null || true"), "/proc/%d/exe", &pid)
	must(s.t, err)
	s.sh("kill -KILL %d", pid)
	s.awaitEnd("the agent", pid)
}

func (s *site) awaitEnd(what string, pid int) {
	s.t.Helper()
	rig.Eventually(s.t, "the end of "+what, func() error {
		if _, err := os.Stat(s.Path("/proc/" + strconv.Itoa(pid))); err == nil {
			return errors.New("it still runs")
		}
		return nil
	})
}

func (s *site) signal(d node.Daemon, name string) (pid int) {
	s.t.Helper()
	pid, err := s.PID(d)
	must(s.t, err)
	s.sh("kill -%s %d", name, pid)
	return pid
}

func (s *site) start(daemons ...node.Daemon) {
	s.t.Helper()
	for _, d := range daemons {
		must(s.t, s.StartDaemon(rig.Context(s.t), d))
	}
}

func (s *site) restart(daemons ...node.Daemon) {
	s.t.Helper()
	s.kill(daemons...)
	s.start(daemons...)
}

// wipeDatabase restarts the daemons, of which ovsdb-server must be the first,
// with an empty database.
func (s *site) wipeDatabase(daemons ...node.Daemon) {
	s.t.Helper()
	s.kill(daemons...)
	must(s.t, os.Remove(s.Path(node.Database)))
	s.start(daemons...)
}

// An agent is a sluice-agent in a node, with a config folder of its own.
type agent struct {
	site         *site
	confDir, log string
	flags        []string
	pid          int
	stop         func()
}

const agentAddr = "127.0.0.1:9650"

// startAgent runs sluice-agent for the site's config until the test ends.
func (s *site) startAgent() *agent {
	s.t.Helper()
	a := s.newAgent()
	a.start(rig.BinDir())
	return a
}

func (s *site) newAgent() *agent {
	a := &agent{site: s, confDir: s.t.TempDir(), log: filepath.Join(s.t.TempDir(), "agent.log"), stop: func() {}}
	a.configure(s)
	s.t.Cleanup(func() {
		if a.stop(); s.t.Failed() {
			said := a.said()
			s.t.Logf("the agent said:\n%s", said[max(0, len(said)-8000):])
		}
	})
	return a
}

func (a *agent) start(binDir string) {
	t := a.site.t
	t.Helper()
	log, err := os.OpenFile(a.log, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600)
	must(t, err)
	cmd := exec.Command(filepath.Join(binDir, "sluice-agent"), append([]string{"--conf-dir", a.confDir, "--bin-dir", rig.ToolDir(), "--metrics-addr", agentAddr}, a.flags...)...)
	cmd.Stdout, cmd.Stderr = log, log
	must(t, errors.Join(a.site.Do(cmd.Start), log.Close()))
	a.pid = cmd.Process.Pid
	a.stop = sync.OnceFunc(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
}

func (a *agent) signal(signal unix.Signal) { must(a.site.t, unix.Kill(a.pid, signal)) }

// configure puts a site's config in the agent's folder.
func (a *agent) configure(s *site) {
	must(s.t, renameio.WriteFile(filepath.Join(a.confDir, "10-pods.conflist"), []byte(s.conflist), 0o600))
}

func (a *agent) said() string {
	said, _ := os.ReadFile(a.log)
	return string(said)
}

func (a *agent) metrics() (string, error) {
	conn, err := dial(a.site, "tcp", netip.MustParseAddrPort(agentAddr))
	if err != nil {
		return "", err
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "GET /metrics HTTP/1.0\r\n\r\n") // the read reports a failure
	page, err := io.ReadAll(conn)
	return string(page), err
}

// awaitMetric waits for a line of the agent's metrics that starts so.
func (a *agent) awaitMetric(line string) {
	a.site.t.Helper()
	rig.Eventually(a.site.t, "the metric "+line, func() error {
		if page, err := a.metrics(); err != nil || !strings.Contains(page, "\n"+line) {
			return cmp.Or(err, errors.New("the agent has no such line"))
		}
		return nil
	})
}

func (a *agent) awaitLog(phrases ...string) {
	a.site.t.Helper()
	for _, phrase := range phrases {
		rig.Eventually(a.site.t, "the agent to say "+phrase, func() error {
			if !strings.Contains(a.said(), phrase) {
				return errors.New("it has not")
			}
			return nil
		})
	}
}

// ctl runs sluicectl on the agent's folder, whether the agent runs or not. It returns all that it printed.
func (a *agent) ctl(args ...string) (string, error) {
	cmd := exec.CommandContext(rig.Context(a.site.t), filepath.Join(rig.BinDir(), "sluicectl"),
		append(args, "--conf-dir", a.confDir, "--bin-dir", "/run/bin:"+rig.BinDir()+":"+rig.ToolDir())...)
	var out strings.Builder
	cmd.Stdout, cmd.Stderr = &out, &out
	err := a.site.Do(cmd.Run)
	return strings.Join(strings.Fields(out.String()), " "), err
}

// wantStatus runs sluicectl status.
func (a *agent) wantStatus(healthy bool, phrases ...string) {
	t := a.site.t
	t.Helper()
	out, err := a.ctl("status")
	if (err == nil) != healthy {
		t.Errorf("status: %v; want healthy = %t: %s", err, healthy, out)
	}
	for _, phrase := range phrases {
		if !strings.Contains(out, phrase) {
			t.Errorf("status does not say %q: %s", phrase, out)
		}
	}
}
