package vswitch

import (
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// runOnce runs the daemons until one fails, a newcomer asks for its turn, or parent ends, and returns that
// cause once they have stopped. idle is true if it knows that they had no bridge.
func (s supervisor) runOnce(parent context.Context, locks lockfile.File, takesOver bool) (idle bool, cause error) {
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
		for ; ctx.Err() == nil; pause.For(ctx, 10*pollEvery) {
			if isHeld(locks, asking) {
				end(errAsked)
			}
		}
	})
	tasks.Go(func() { end(s.awaitHang(ctx)) })

	oldStandsBy := func() bool { return takesOver && isHeld(locks, present) }
	if err := s.start(ctx, launch, oldStandsBy); err != nil {
		end(err)
	} else if err := locks.Share(started(s.id)); err != nil {
		end(err)
	}
	<-ctx.Done()
	return parent.Err() != nil && s.hasNoBridge(alive), context.Cause(ctx)
}

// quietFlows leaves out the line that the switch would log for each change of flows.
const quietFlows = "-vconnmgr:warn"

// start returns once the switch forwards. While an old one stands by, it fails unless it has its flows by then.
func (s supervisor) start(ctx context.Context, launch func(program string, args ...string), oldStandsBy func() bool) error {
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
	bridges, err := s.ourBridges(ctx)
	// The userspace datapath's cache has gone with the last ovs-vswitchd. A bridge with pods keeps its datapath, whatever is asked for now.
	wait := slices.ContainsFunc(bridges, func(b bridge.Settings) bool { return b.Datapath == ovsconfig.Kernel })
	if err := cmp.Or(err, ovs.SetRestoreWait(wait)); err != nil {
		return err
	}
	if wait || s.datapath == ovsconfig.Kernel {
		launch("ovs-vswitchd", quietFlows)
	} else {
		launch("ovs-vswitchd", quietFlows, "--disable-system")
	}
	if (wait || oldStandsBy()) && !s.awaitFlows(ctx, bridges) && ctx.Err() == nil {
		if oldStandsBy() {
			return errNoFlows
		}
		s.log.Warn("nothing has put the flows back, so pods have no traffic until sluice-agent runs or a pod is added")
	}
	if wait {
		err = ovs.SetRestoreWait(false)
	}
	if err = cmp.Or(err, whileDown(ctx, ovs.Sync)); err == nil {
		s.log.Info("the switch is running", "datapath", s.datapath)
	}
	return err
}

func (s supervisor) ourBridges(ctx context.Context) (bridges []bridge.Settings, err error) {
	all := bridge.NewClient(ctx, s.runDir, "")
	defer all.Close()
	names, err := all.Ours()
	for _, name := range names {
		one := bridge.NewClient(ctx, s.runDir, name)
		rows, readErr := one.Read(name)
		one.Close()
		bridges, err = append(bridges, rows.Settings...), cmp.Or(err, readErr)
	}
	return bridges, err
}

func whileDown(ctx context.Context, try func() error) (err error) {
	for err = try(); errors.Is(err, bridge.ErrDown) && ctx.Err() == nil; err = try() {
		pause.For(ctx, pollEvery)
	}
	return err
}

// awaitFlows gives up in time, since no new connection passes on any bridge while the switch waits.
// A repair adds all flows in one bundle, so the shared ones stand for the rest.
func (s supervisor) awaitFlows(ctx context.Context, bridges []bridge.Settings) bool {
	ctx, cancel := context.WithTimeout(ctx, s.timeout)
	defer cancel()
	for _, b := range bridges {
		ovs := bridge.NewClient(ctx, s.runDir, b.Name)
		for ; ctx.Err() == nil; pause.For(ctx, pollEvery) {
			if flows, err := ovs.Flows(pipeline.SharedCookie); err != nil {
				ovs.Disconnect()
			} else if len(flows) > 0 {
				break
			}
		}
		ovs.Close()
	}
	return ctx.Err() == nil
}

// awaitHang returns once a daemon has neither answered nor worked for the whole time-out, as when its socket is removed, or ctx ends.
func (s supervisor) awaitHang(ctx context.Context) error {
	for well := time.Now(); ctx.Err() == nil; pause.For(ctx, min(5*time.Second, s.timeout)) {
		if err := errors.Join(bridge.PingDB(ctx, s.runDir), bridge.PingSwitch(ctx, s.runDir)); err == nil {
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
