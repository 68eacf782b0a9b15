package vswitch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

type supervisor struct {
	options
	log    *slog.Logger
	output io.Writer // for the daemons' own logs
}

// A switch that fails this often, each time soon after its start, is left to the kubelet, which shows it and backs off.
const (
	maxFailures = 5
	soon        = 10 * time.Second
)

var (
	errAsked   = errors.New("another sluice-switch asks to take over")
	errNoFlows = errors.New("the new switch has got no flows, so the old one takes over again: look in the log of sluice-agent")
)

func (s supervisor) run(ctx context.Context) error {
	locks, err := lockfile.Open(lockPath)
	if err != nil {
		return err
	}
	defer locks.Release()
	takesOver := isHeld(locks, running)
	if takesOver {
		s.awaitAgent(ctx, locks)
	}
	if err := askForTurn(ctx, locks); err != nil {
		return err
	}
	if sign := s.signOfOwnSwitch(); sign != "" {
		s.log.Info("this node has its own Open vSwitch, so none is started", "found", sign)
		locks.Unlock(running)
		err = locks.Share(started(s.id))
		<-ctx.Done()
		s.tidy(locks)
		return err
	}
	if s.datapath == ovsconfig.Kernel && !links.HasKernelDatapath() {
		return errors.New(`this node's kernel has no openvswitch module: install the package that has it, such as linux-modules-extra, or ask for the slower userspace datapath with ovs.settings.datapath=netdev`)
	}
	return s.keepRunning(ctx, locks, takesOver)
}

// awaitAgent leaves a working switch alone while nothing would put its flows back, as while the agent is upgraded too.
func (s supervisor) awaitAgent(ctx context.Context, locks lockfile.File) {
	asking, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	bridges, _ := s.ourBridges(asking) // one that does not answer has no flows to lose
	for _, b := range bridges {
		agent := state.OpenReservations(s.runDir, b.Name)
		if !agent.AgentRuns() {
			s.log.Info("waiting for sluice-agent, without which a new switch would get no flows", "bridge", b.Name)
		}
		for !agent.AgentRuns() && isHeld(locks, running) && ctx.Err() == nil {
			pause.For(ctx, 10*pollEvery)
		}
		agent.Close()
	}
}

// signOfOwnSwitch also knows one that is down for the moment, by the datapath that it has left.
func (s supervisor) signOfOwnSwitch() string {
	if _, err := os.Stat(database); err == nil {
		return "" // all of these are ours
	}
	socket := filepath.Join(s.runDir, "db.sock")
	if _, err := os.Stat(socket); err == nil {
		return socket
	}
	for _, name := range []string{"ovs-" + ovsconfig.Kernel, "ovs-" + ovsconfig.Userspace} {
		if !links.IsGone(name) {
			return "the interface " + name
		}
	}
	return ""
}

func (s supervisor) keepRunning(ctx context.Context, locks lockfile.File, takesOver bool) error {
	for failures := 0; ; takesOver = false {
		began := time.Now()
		idle, err := s.runOnce(ctx, locks, takesOver)
		switch {
		case ctx.Err() != nil:
			if idle && !isHeld(locks, present) {
				_ = os.Remove(database) // one that stays is used again
				s.tidy(locks)
			}
			return nil
		case errors.Is(err, errNoFlows):
			return err
		case errors.Is(err, errAsked):
			s.log.Info("handed the switch over, and standing by")
			if err := cmp.Or(standBy(ctx, locks), ctx.Err()); err != nil {
				return err
			}
			s.log.Warn("taking the switch back, since its successor has ended")
		default:
			if failures++; time.Since(began) > soon {
				failures = 1
			}
			if failures == maxFailures {
				return fmt.Errorf("%w; the daemons' own words are above", err)
			}
			s.log.Warn("starting the switch again", "because", err)
			pause.For(ctx, time.Duration(failures-1)*100*time.Millisecond)
		}
	}
}

// tidy is for the last to leave a node that has no database of ours.
func (s supervisor) tidy(locks lockfile.File) {
	if _, err := os.Stat(database); err != nil && !isHeld(locks, present) {
		_ = os.RemoveAll(stateDir) // it goes with the next boot at the latest
	}
}
