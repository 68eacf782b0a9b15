// Package wrapper_test holds the meta-plugin to its promises from outside, one
// file a promise. Every call is a real process in a throwaway node:
//
//	test ──exec──▶ sluice ──exec──▶ puppet ──▶ history
package wrapper_test

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

const (
	runDir  = "/run/sluice"
	logFile = "/var/log/sluice/timing.jsonl"
)

type (
	object = map[string]any
	acts   = map[string]script.Act
)

var (
	hold    = script.Act{Hold: true}
	toolDir = rig.ToolDir()
)

func puppet(id string, on acts) object { return object{"type": "puppet", "id": id, "on": on} }

func shell(command, text string) object { return puppet("a", acts{command: {Shell: text}}) }

func fails(code int, msg string) script.Act {
	return script.Act{Exit: 1, Stdout: string(marshal(object{"code": code, "msg": msg}))}
}

// wrap returns a sluice entry as a runtime sends it. No limit ends a call
// before the test's patience does, unless keys sets one.
func wrap(keys object, delegates ...object) object {
	return with(object{
		"cniVersion": "1.1.0", "name": "pods", "type": "sluice", "delegates": delegates,
		"queueTimeout": "1h", "delegateTimeout": "1h", "deleteTimeout": "1h",
	}, keys)
}

func with(base, keys object) object {
	merged := maps.Clone(base)
	maps.Copy(merged, keys)
	return merged
}

func marshal(v any) []byte {
	data, err := json.Marshal(v)
	if err != nil {
		panic(err)
	}
	return data
}

// A sandbox is the variables of a call.
type sandbox struct {
	id, netns, namespace, ifName, uid string
	program                           []string // the command line, if it is not just our wrapper
	env                               []string // these win over the rest
}

// A call is one run of the wrapper.
type call struct {
	t              *testing.T
	name           string
	cmd            *exec.Cmd
	stdout, stderr bytes.Buffer
	done           chan struct{}
	took           time.Duration
}

func (n *testNode) start(command string, s sandbox, config object) *call {
	return n.startRaw(command, s, marshal(config))
}

// startRaw may be called from any goroutine.
func (n *testNode) startRaw(command string, s sandbox, stdin []byte) *call {
	if s.program == nil {
		s.program = []string{wrapperPath()}
	}
	cmd := exec.Command(s.program[0], s.program[1:]...)
	cmd.Env = append([]string{
		"PATH=" + os.Getenv("PATH"), "CNI_PATH=" + rig.ToolDir() + ":" + rig.BinDir(),
		"CNI_COMMAND=" + command, "CNI_CONTAINERID=" + s.id, "CNI_NETNS=" + s.netns, "CNI_IFNAME=" + cmp.Or(s.ifName, "eth0"),
		fmt.Sprintf("CNI_ARGS=K8S_POD_NAMESPACE=%s;K8S_POD_NAME=%s;K8S_POD_UID=%s", cmp.Or(s.namespace, "shop"), s.id, cmp.Or(s.uid, "uid")),
	}, s.env...)
	cmd.Stdin = bytes.NewReader(stdin)
	return n.launch(fmt.Sprintf("%s %.40q", command, s.id), cmd)
}

// launchAgain repeats a hook.
func (n *testNode) launchAgain(c *call) *call {
	return n.launch(c.name, &exec.Cmd{Path: c.cmd.Path, Args: c.cmd.Args, Env: c.cmd.Env})
}

func (n *testNode) launch(name string, cmd *exec.Cmd) *call {
	c := &call{t: n.t, name: name, cmd: cmd, done: make(chan struct{})}
	c.cmd.Stdout, c.cmd.Stderr = &c.stdout, &c.stderr
	start := time.Now()
	if err := n.Do(c.cmd.Start); err != nil {
		panic(err)
	}
	go func() {
		_ = c.cmd.Wait()
		c.took = time.Since(start)
		close(c.done)
	}()
	return c
}

func wrapperPath() string { return filepath.Join(rig.BinDir(), "sluice") }

func (c *call) ended() bool {
	select {
	case <-c.done:
		return true
	default:
		return false
	}
}

func (c *call) wait() {
	c.t.Helper()
	select {
	case <-c.done:
	case <-time.After(rig.Patience):
		c.t.Fatalf("%s has not ended; it waits for %q", c.name, c.waitsFor())
	}
}

func (c *call) kill() {
	c.t.Helper()
	if err := c.cmd.Process.Kill(); err != nil {
		c.t.Fatalf("killing %s: %v; it printed %s", c.name, err, &c.stdout)
	}
	c.wait()
}

func (c *call) succeeds() {
	c.t.Helper()
	if c.wait(); !c.cmd.ProcessState.Success() {
		c.t.Fatalf("%s: %v: %.2000s %.2000s", c.name, c.cmd.ProcessState, &c.stdout, &c.stderr)
	}
}

// failsWith wants one JSON object with the code and all the words, and returns its text.
func (c *call) failsWith(code uint, words ...string) string {
	c.t.Helper()
	c.wait()
	var e struct {
		CNIVersion, Msg, Details string
		Code                     uint
	}
	if err := json.Unmarshal(c.stdout.Bytes(), &e); err != nil || c.cmd.ProcessState.ExitCode() != 1 || e.Code != code || e.CNIVersion == "" {
		c.t.Fatalf("%s: %v: %.2000s %.2000s; want error %d", c.name, c.cmd.ProcessState, &c.stdout, &c.stderr, code)
	}
	text := e.Msg + "; " + e.Details
	for _, word := range words {
		if !strings.Contains(text, word) {
			c.t.Errorf("%s: the error %.2000q lacks %q", c.name, text, word)
		}
	}
	return text
}

// What a call can wait for.
const (
	aLock   = "its sandbox's lock"
	aWorker = "a worker"
	pacing  = "other pods to start"
)

func (c *call) proc(pattern string) []string {
	paths, _ := filepath.Glob(fmt.Sprintf("/proc/%d/%s", c.cmd.Process.Pid, pattern))
	return paths
}

// waitsFor asks the kernel on which file the wrapper is blocked. The head of the
// queue is blocked on none, but is alone in having the queue's file open twice.
func (c *call) waitsFor() string {
	file := func(fd string) string {
		target, _ := os.Readlink(fd)
		return filepath.Base(target)
	}
	for _, path := range c.proc("task/*/syscall") {
		text, _ := os.ReadFile(path)
		var number, fd, command int
		if _, _ = fmt.Sscan(string(text), &number, &fd, &command); number == unix.SYS_FCNTL && command == unix.F_OFD_SETLKW {
			return map[string]string{"sandboxes.v1": aLock, "queue.v1": aWorker, "pace.v1": pacing}[file(fmt.Sprintf("/proc/%d/fd/%d", c.cmd.Process.Pid, fd))]
		}
	}
	opened := 0
	for _, fd := range c.proc("fd/*") {
		if file(fd) == "queue.v1" {
			opened++
		}
	}
	if opened > 1 {
		return aWorker
	}
	return ""
}

// blocks returns once the call waits for that thing.
func (c *call) blocks(on string) *call {
	c.t.Helper()
	rig.Eventually(c.t, c.name+" to wait for "+on, func() error {
		if c.ended() {
			c.t.Fatalf("%s ended without waiting for %s: %s", c.name, on, &c.stdout)
		}
		if got := c.waitsFor(); got != on {
			return fmt.Errorf("it waits for %q", got)
		}
		return nil
	})
	return c
}

// awaitsWakeUp returns once a waiting ADD has stopped looking for a DEL by itself, and sleeps
// on its futex in the table of calls. Only for that does it map the file.
func (c *call) awaitsWakeUp() *call {
	c.t.Helper()
	rig.Eventually(c.t, c.name+" to sleep on its futex", func() error {
		if maps, err := os.ReadFile(fmt.Sprintf("/proc/%d/maps", c.cmd.Process.Pid)); !bytes.Contains(maps, []byte("calls.v1")) {
			return cmp.Or(err, errors.New("it does not"))
		}
		return nil
	})
	return c
}

func allSucceed(calls ...*call) {
	for _, c := range calls {
		c.t.Helper()
		c.succeeds()
	}
}
