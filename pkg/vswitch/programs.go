package vswitch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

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
