package vswitch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// runOnce runs the daemons until one fails, a newcomer asks for its turn, or parent ends, and returns that
// cause once they have stopped. idle is true if it knows that they had no bridge.
func (s supervisor) runOnce(parent context.Context, locks lockfile.File) (idle bool, cause error) {
	ctx, end := context.WithCancelCause(parent)
	// The daemons outlast ctx for a last question.
	alive, stop := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	defer tasks.Wait()
	defer stop()
	launch := func(program string, args ...string) {
		tasks.Go(func() { end(s.daemon(alive, locks, program, args)) })
	}
	tasks.Go(func() {
		for ; ctx.Err() == nil; pause(ctx, 10*pollEvery) {
			if isHeld(locks, asking) {
				end(errAsked)
			}
		}
	})
	tasks.Go(func() { end(s.awaitHang(ctx)) })

	if err := s.start(ctx, launch); err != nil {
		end(err)
	} else if err := locks.Share(started(s.id)); err != nil {
		end(err)
	}
	<-ctx.Done()
	return parent.Err() != nil && s.hasNoBridge(alive), context.Cause(ctx)
}

// quietFlows leaves out the line that the switch would log for each change of flows.
const quietFlows = "-vconnmgr:warn"

// start returns once the switch forwards.
func (s supervisor) start(ctx context.Context, launch func(program string, args ...string)) error {
	if err := cmp.Or(os.MkdirAll(s.runDir, 0o755), raiseFileLimit(), s.prepareDatabase(ctx)); err != nil {
		return err
	}
	ovs := bridge.NewClient(ctx, s.runDir, "")
	defer ovs.Close()
	launch("ovsdb-server", "--remote=punix:"+s.runDir+"/db.sock", database)
	if err := whileDown(ctx, ovs.DialDB); err != nil {
		return err
	}
	if _, err := s.tool(ctx, "ovs-vsctl", "--no-wait", "init"); err != nil {
		return err
	}
	bridges, err := ovs.Ours()
	// The userspace datapath's cache has gone with the last ovs-vswitchd.
	wait := s.datapath == ovsconfig.Kernel && len(bridges) > 0
	if err := cmp.Or(err, ovs.SetRestoreWait(wait)); err != nil {
		return err
	}
	if s.datapath == ovsconfig.Kernel {
		launch("ovs-vswitchd", quietFlows)
	} else {
		launch("ovs-vswitchd", quietFlows, "--disable-system")
	}
	if wait {
		s.awaitFlows(ctx, bridges)
		err = ovs.SetRestoreWait(false)
	}
	if err = cmp.Or(err, whileDown(ctx, ovs.Sync)); err == nil {
		s.log.Info("the switch is running", "datapath", s.datapath)
	}
	return err
}

func whileDown(ctx context.Context, try func() error) (err error) {
	for err = try(); errors.Is(err, bridge.ErrDown) && ctx.Err() == nil; err = try() {
		pause(ctx, pollEvery)
	}
	return err
}

// awaitFlows gives up in time, since no new connection passes on any bridge while the switch waits.
// A repair adds all flows in one bundle, so the shared ones stand for the rest.
func (s supervisor) awaitFlows(ctx context.Context, bridges []string) {
	limited, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for _, name := range bridges {
		ovs := bridge.NewClient(limited, s.runDir, name)
		for ; limited.Err() == nil; pause(limited, pollEvery) {
			if flows, err := ovs.Flows(pipeline.SharedCookie); err != nil {
				ovs.Disconnect()
			} else if len(flows) > 0 {
				break
			}
		}
		if ovs.Close(); limited.Err() != nil && ctx.Err() == nil {
			s.log.Warn("nothing has put the flows back, so its pods have no traffic until sluice-agent runs or a pod is added", "bridge", name)
			return
		}
	}
}

// prepareDatabase makes it fit this release of Open vSwitch, which may be older or newer than the last.
func (s supervisor) prepareDatabase(ctx context.Context) error {
	if _, err := os.Stat(database); err == nil {
		needed, err := s.tool(ctx, "ovsdb-tool", "needs-conversion", database)
		if needed == "yes" {
			_, err = s.tool(ctx, "ovsdb-tool", "convert", database)
		}
		if _, refused := errors.AsType[*exec.ExitError](err); !refused || ctx.Err() != nil {
			return err
		}
		s.log.Warn("starting with an empty database, which the next repair fills", "because", err)
		if err := os.Rename(database, database+".unreadable"); err != nil {
			return err
		}
	}
	_, err := s.tool(ctx, "ovsdb-tool", "create", database)
	return err
}

// raiseFileLimit is for ovs-vswitchd, which has some for each port. A container may start with 1,024.
func raiseFileLimit() error {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return err
	}
	limit.Cur = min(limit.Max, 65535)
	return syscall.Setrlimit(syscall.RLIMIT_NOFILE, &limit)
}

func (s supervisor) command(ctx context.Context, program string, args []string) *exec.Cmd {
	cmd := exec.CommandContext(ctx, program, args...)
	cmd.Env = append(os.Environ(), "OVS_RUNDIR="+s.runDir)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	return cmd
}

func (s supervisor) tool(ctx context.Context, program string, args ...string) (string, error) {
	cmd := s.command(ctx, program, args)
	cmd.Stderr = s.output
	out, err := cmd.Output()
	if err != nil {
		return "", fmt.Errorf("%s %s: %w", program, strings.Join(args, " "), err)
	}
	return strings.TrimSpace(string(out)), nil
}

// daemon returns why it has ended. Neither signal makes ovs-vswitchd touch the kernel's datapath.
func (s supervisor) daemon(ctx context.Context, locks lockfile.File, program string, args []string) error {
	cmd := s.command(ctx, program, append([]string{"--pidfile", "-vsyslog:off", "-vconsole:info", "-vfatal_signal:err"}, args...))
	cmd.Stderr, cmd.ExtraFiles = s.output, []*os.File{locks.File}
	cmd.Cancel, cmd.WaitDelay = func() error { return cmd.Process.Signal(syscall.SIGTERM) }, time.Second
	return fmt.Errorf("%s has ended: %w", program, cmp.Or(cmd.Run(), errors.New("it was told to exit")))
}

// awaitHang returns once a daemon has neither answered nor worked for the whole time-out, or ctx ends.
func (s supervisor) awaitHang(ctx context.Context) error {
	for well := time.Now(); ctx.Err() == nil; pause(ctx, min(5*time.Second, s.timeout)) {
		if err := errors.Join(bridge.PingDB(ctx, s.runDir), bridge.PingSwitch(ctx, s.runDir)); !errors.Is(err, bridge.ErrHung) {
			well = time.Now()
		} else if time.Since(well) > s.timeout {
			return err
		}
	}
	return ctx.Err()
}

func (s supervisor) hasNoBridge(ctx context.Context) bool {
	ctx, cancel := context.WithTimeout(ctx, 15*time.Second) // of the pod's 30
	defer cancel()
	names, err := s.tool(ctx, "ovs-vsctl", "list-br")
	return err == nil && names == ""
}
