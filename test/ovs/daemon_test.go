package ovs_test

import (
	"errors"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// kill ends daemons of the node with SIGKILL, which leaves their sockets behind.
func (s *site) kill(daemons ...node.Daemon) {
	s.t.Helper()
	for _, d := range daemons {
		pid := s.signal(d, "KILL")
		rig.Eventually(s.t, "the end of "+string(d), func() error {
			if _, err := os.Stat(s.Path("/proc/" + strconv.Itoa(pid))); err == nil {
				return errors.New("it still runs")
			}
			return nil
		})
	}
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

// startAgent runs sluice-agent for the site's config until the test ends.
func (s *site) startAgent() {
	s.t.Helper()
	dir := s.t.TempDir()
	must(s.t, os.WriteFile(filepath.Join(dir, "10-pods.conflist"), []byte(s.conflist), 0o600))
	log, err := os.Create(filepath.Join(s.t.TempDir(), "agent.log"))
	must(s.t, err)
	agent := exec.Command(filepath.Join(rig.BinDir(), "sluice-agent"), "--conf-dir", dir, "--bin-dir", rig.ToolDir(), "--metrics-addr", "127.0.0.1:9650")
	agent.Stdout, agent.Stderr = log, log
	must(s.t, errors.Join(s.Do(agent.Start), log.Close()))
	s.t.Cleanup(func() {
		_ = agent.Process.Kill()
		_ = agent.Wait()
		if said, _ := os.ReadFile(log.Name()); s.t.Failed() {
			s.t.Logf("the agent said:\n%s", said)
		}
	})
}
