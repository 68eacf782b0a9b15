package install

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// The OVS network passes nothing after the switch restarts, until it is repaired. So where no agent
// runs, install starts one that does only that. It runs from a copy in the plugin folder. It
// starts anew when that copy is replaced, and ends when the copy and the last pod have gone.
const (
	agentProgram = "sluice-agent"
	repairUnit   = "sluice-repair.service"
	unitFile     = "/etc/systemd/system/" + repairUnit
)

// agentLimit is how long an agent gets to start or to stop.
const agentLimit = 15 * time.Second

func hasSystemd() bool {
	_, err := os.Stat("/run/systemd/system")
	return err == nil
}

func (o Options) repairCommand() []string {
	confDir, _ := filepath.Abs(o.ConfDir) // these fail only if the working folder is gone
	program, _ := filepath.Abs(filepath.Join(o.binDir(), agentProgram))
	binDirs := filepath.SplitList(o.BinDir)
	for i, dir := range binDirs {
		binDirs[i], _ = filepath.Abs(dir)
	}
	return []string{program, "--repair-only", "--conf-dir", confDir, "--bin-dir", strings.Join(binDirs, ":")}
}

// unitWord quotes one word of a unit's command.
func unitWord(word string) string {
	return strings.NewReplacer("%", "%%", "$", "$$").Replace(strconv.Quote(word))
}

func (o Options) unit() []byte {
	var words []string
	for _, word := range o.repairCommand() {
		words = append(words, unitWord(word))
	}
	return fmt.Appendf(nil, `# Written by "sluicectl install", and removed by "sluicectl uninstall".
[Unit]
Description=Sluice: repairs the Open vSwitch network
After=network.target

[Service]
ExecStart=%s
Restart=on-failure
RestartSec=2

[Install]
WantedBy=multi-user.target
`, strings.Join(words, " "))
}

// copyRepairer plans to install it, unless another agent looks after the bridge. Pods start without it, so what stands in the way is a warning.
func (p *plan) copyRepairer(pods *site.Network) {
	if !p.OnNode || pods.HasAgent() && FindPlugin(p.binDir(), agentProgram) == "" {
		return
	}
	program, err := os.ReadFile(filepath.Join(p.SourceDir, agentProgram))
	if err == nil {
		err = p.write(filepath.Join(p.binDir(), agentProgram), program, 0o755)
	}
	if err == nil && hasSystemd() {
		if err = checkWritable(unitFile); err == nil {
			err = p.write(unitFile, p.unit(), 0o644)
		}
	}
	if err != nil {
		p.warnf("The service that repairs the network cannot be installed: %v. Run sluice-agent yourself.", err)
	}
}

func (p *plan) removeRepairer() {
	if !p.OnNode {
		return
	}
	p.remove(filepath.Join(p.binDir(), agentProgram))
	confDir, _ := filepath.Abs(p.ConfDir)
	if unit, _ := os.ReadFile(unitFile); strings.Contains(string(unit), unitWord(confDir)) {
		p.remove(filepath.Join(filepath.Dir(unitFile), "multi-user.target.wants", repairUnit))
		p.remove(unitFile)
	}
}

// startRepairer returns once an agent looks after the bridge, and says how that runs if it has started one.
func (r *Result) startRepairer(ctx context.Context, o Options, pods *site.Network) (how string, err error) {
	command := o.repairCommand()
	unit, _ := os.ReadFile(unitFile)
	switch isNew := slices.ContainsFunc(r.Changes, func(c Change) bool { return c.Path == unitFile }); {
	case FindPlugin(o.binDir(), agentProgram) == "", pods.HasAgent() && !isNew:
		return "", nil
	case hasSystemd() && string(unit) == string(o.unit()):
		how = "as " + repairUnit
		err = errors.Join(systemctl(ctx, "daemon-reload"), systemctl(ctx, "enable", repairUnit), systemctl(ctx, "restart", repairUnit))
	default:
		how = fmt.Sprintf("in the background; have the node run %s when it boots", strings.Join(command, " "))
		err = startDetached(command...)
	}
	if err == nil && !await(ctx, agentLimit, pods.HasAgent) {
		err = fmt.Errorf("it has not begun its work after %v", agentLimit)
	}
	return how, err
}

func systemctl(ctx context.Context, args ...string) error {
	if out, err := exec.CommandContext(ctx, "systemctl", args...).CombinedOutput(); err != nil {
		return fmt.Errorf("systemctl %s: %w: %.200s", args[0], err, strings.TrimSpace(string(out)))
	}
	return nil
}

// startDetached starts a program that outlives this one.
func startDetached(command ...string) error {
	cmd := &exec.Cmd{Path: command[0], Args: command, Dir: "/", Env: []string{}, SysProcAttr: &syscall.SysProcAttr{Setsid: true}}
	if err := cmd.Start(); err != nil {
		return err
	}
	return cmd.Process.Release()
}

// await reports whether something came true within a limit.
func await(ctx context.Context, limit time.Duration, done func() bool) bool {
	for giveUp := time.Now().Add(limit); !done(); time.Sleep(20 * time.Millisecond) {
		if ctx.Err() != nil || time.Now().After(giveUp) {
			return false
		}
	}
	return true
}
