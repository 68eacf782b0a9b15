package ctl_test

import (
	"errors"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"sync"
	"syscall"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// startAgent runs one that keeps the node wrapped, and returns what stops it.
func (h *host) startAgent(programs string, flags ...string) (stop func()) {
	h.t.Helper()
	log, err := os.Create(filepath.Join(h.t.TempDir(), "agent.log"))
	h.must(err)
	cmd := exec.Command(filepath.Join(programs, "sluice-agent"), "--install", "wrap", "--conf-dir", h.confDir, "--bin-dir", h.binDir)
	cmd.Args, cmd.Stderr = append(cmd.Args, flags...), log
	h.must(errors.Join(h.Do(cmd.Start), log.Close()))
	stop = sync.OnceFunc(func() { _, _ = cmd.Process.Signal(syscall.SIGTERM), cmd.Wait() })
	h.t.Cleanup(func() {
		if stop(); h.t.Failed() {
			said, _ := os.ReadFile(log.Name())
			h.t.Logf("the agent said:\n%s", said)
		}
	})
	return stop
}

// agentSays returns an error unless the agent's readiness probe has these words.
func (h *host) agentSays(words ...string) error {
	var conn net.Conn
	if err := h.Do(func() (err error) {
		conn, err = net.Dial("tcp", "127.0.0.1:9650")
		return err
	}); err != nil {
		return err
	}
	defer func() { _ = conn.Close() }()
	_, _ = io.WriteString(conn, "GET /readyz HTTP/1.0\r\n\r\n") // the read reports a failure
	answer, err := io.ReadAll(conn)
	for _, word := range words {
		if !strings.Contains(string(answer), word) {
			return errors.Join(err, errors.New(string(answer)))
		}
	}
	return nil
}

func (h *host) awaitAgent(words ...string) {
	h.t.Helper()
	rig.Eventually(h.t, "the agent to say "+strings.Join(words, " and "), func() error { return h.agentSays(words...) })
}
