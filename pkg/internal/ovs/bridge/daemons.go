package bridge

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// Each daemon has one thread for all requests, so in a burst an answer can take
// seconds. One that is silent is hung only if that thread does not run either.
const (
	stillLimit  = 2500 * time.Millisecond // of silence, while its thread is seen to stand still
	unseenLimit = 7 * time.Second         // of silence, if its thread cannot be seen or waits in the kernel
	sampleEvery = 250 * time.Millisecond
	pingEvery   = 2 * time.Second
)

// ErrHung is in the error for a daemon that runs, but neither answers nor works.
var ErrHung = errors.New("does not answer")

// PingSwitch returns an error unless ovs-vswitchd answers, or is still seen to be at work when ctx ends.
func PingSwitch(ctx context.Context, runDir string) error {
	return ping(ctx, runDir, switchDaemon, "version", dialControl)
}

// PingDB is [PingSwitch] for ovsdb-server.
func PingDB(ctx context.Context, runDir string) error {
	return ping(ctx, runDir, dbDaemon, "echo", dialDB)
}

func ping(ctx context.Context, runDir, daemon, method string, dial func(context.Context, string) (*socket.Conn, error)) error {
	asking, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	pids, answer := make(chan int, 1), make(chan error, 1)
	go func() {
		conn, err := dial(asking, runDir)
		if err == nil {
			defer func() { _ = conn.Close() }()
			pids <- conn.PeerPID()
			err = ovsdb.NewConn(conn).Call(method)
		}
		answer <- err
	}()

	var seen activity
	var worked bool
	pid := pidOf(runDir, daemon) // for as long as its backlog is too full to connect
	hung := cni.Timeoutf("Open vSwitch's %s %w, and is not at work: see whether it is stopped or stuck, and restart it", daemon, ErrHung)
	samples := time.NewTicker(sampleEvery)
	defer samples.Stop()
	// Silence is counted in samples, since this process may itself be stopped, or starved of CPU, before it has asked.
	for silence := time.Duration(0); ; {
		select {
		case err := <-answer:
			return err
		case peer := <-pids:
			pid = cmp.Or(peer, pid)
		case <-ctx.Done():
			if worked && silence < stillLimit {
				return nil
			}
			return hung
		case <-samples.C:
			now := activityOf(pid, daemon)
			if silence += sampleEvery; now.state == 'R' || (seen.state != 0 && now.switches != seen.switches) {
				silence, worked = 0, true
			}
			limit := stillLimit
			if seen = now; now.state == 0 || now.state == 'D' {
				limit = unseenLimit
			}
			if silence > limit {
				return hung
			}
		}
	}
}

// An activity is what the kernel shows of a process's main thread. It is zero for one that cannot be seen.
type activity struct {
	state    byte
	switches string // its counts of context switches
}

func pidOf(runDir, daemon string) int {
	text, _ := os.ReadFile(filepath.Join(runDir, daemon+".pid"))
	pid, _ := strconv.Atoi(strings.TrimSpace(string(text)))
	return pid
}

func activityOf(pid int, daemon string) (a activity) {
	status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", pid))
	if !bytes.HasPrefix(status, []byte("Name:\t"+daemon+"\n")) { // the ID may be that of another pid namespace
		return a
	}
	for line := range strings.Lines(string(status)) {
		if state, ok := strings.CutPrefix(line, "State:\t"); ok && state != "" {
			a.state = state[0]
		} else if strings.Contains(line, "ctxt_switches") {
			a.switches += line
		}
	}
	return a
}

// Watchdog returns a context that ends when either daemon hangs, with that as
// its cause. It does nothing for work that is done within two seconds.
func Watchdog(parent context.Context, runDir string) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancelCause(parent)
	watch := func(ping func(context.Context, string) error) {
		for ctx.Err() == nil {
			if err := ping(ctx, runDir); errors.Is(err, ErrHung) && ctx.Err() == nil {
				cancel(err)
			}
			pause.For(ctx, pingEvery)
		}
	}
	timer := time.AfterFunc(pingEvery, func() {
		go watch(PingDB)
		watch(PingSwitch)
	})
	return ctx, func() {
		timer.Stop()
		cancel(nil)
	}
}

// GiveUpIfHung disconnects. All that the client asks from then on fails if a daemon hangs, or ctx ends.
func (c *Client) GiveUpIfHung(ctx context.Context) {
	c.Close()
	c.ctx, c.stopWatchdog = Watchdog(ctx, c.runDir)
}

// GaveUp reports whether its time is up, or a daemon was found to hang.
func (c *Client) GaveUp() bool { return c.ctx.Err() != nil }

// Explain returns the watchdog's finding in place of the broken connection that it caused.
func (c *Client) Explain(err error) error {
	if cause := context.Cause(c.ctx); err != nil && errors.Is(cause, ErrHung) {
		return cause
	}
	return err
}

// CheckRunning returns an error unless both daemons accept a connection. It does not wait for them.
func (c *Client) CheckRunning() error { return cmp.Or(c.DialDB(), c.checkSwitchRuns()) }

func (c *Client) checkSwitchRuns() error {
	conn, err := c.control()
	conn.Close()
	return err
}

// Datapaths returns the types that the switch offers: none until it has first seen the database.
func (c *Client) Datapaths() ([]string, error) {
	r, err := c.transact(ovsdb.Select("Open_vSwitch", everyRow, "datapath_types"))
	return r.Row(0).Strings("datapath_types"), err
}

// MayAddPort reports whether the datapath might get a port with no call under way: one
// that OVSDB has and the switch has not made, as a killed ADD leaves, or one of another bridge.
func (c *Client) MayAddPort() bool {
	r, err := c.transact(ovsdb.Select("Bridge", everyRow, "name"), ovsdb.Select("Interface", ovsdb.Is("ofport", ovsdb.Set()), "name"))
	return err != nil || len(r.Rows(0)) != 1 || len(r.Rows(1)) > 0
}

// restoreWait has a switch that starts leave the datapath's cache as it is, and handle no packet, until the key is taken out.
const restoreWait = "flow-restore-wait"

// SetRestoreWait sets that key, or takes it out.
func (c *Client) SetRestoreWait(wait bool) error {
	ops := setKeys("Open_vSwitch", everyRow, "other_config", map[string]string{restoreWait: "true"})
	if !wait {
		ops = ops[:1] // which deletes it
	}
	_, err := c.transact(ops...)
	return err
}

func (c *Client) transact(ops ...ovsdb.Op) (ovsdb.Results, error) {
	if err := c.DialDB(); err != nil {
		return nil, err
	}
	return c.db.Transact(ops...)
}

// waitSlice is how long to wait on OVSDB before making sure that the switch still runs.
const waitSlice = 2 * time.Second

// Sync returns once ovs-vswitchd has acted on all that OVSDB holds now.
func (c *Client) Sync() error {
	r, err := c.transact(
		ovsdb.Mutate("Open_vSwitch", everyRow, "next_cfg", "+=", ovsdb.Int(1)),
		ovsdb.Select("Open_vSwitch", everyRow, "next_cfg", "cur_cfg"))
	if err != nil {
		return err
	}
	for want, seen := r.Row(1).Int("next_cfg"), r.Row(1).Int("cur_cfg"); seen < want; seen = r.Row(1).Int("cur_cfg") {
		ops := []ovsdb.Op{
			ovsdb.WaitWhile("Open_vSwitch", everyRow, ovsdb.Row{"cur_cfg": ovsdb.Int(seen)}, waitSlice),
			ovsdb.Select("Open_vSwitch", everyRow, "cur_cfg"),
		}
		if r, err = c.awaitSwitch(c.db.Begin(ops...), ops); err != nil {
			return err
		}
	}
	return nil
}

// awaitSwitch repeats a transaction that waits on ovs-vswitchd, for as long as that runs.
func (c *Client) awaitSwitch(first ovsdb.Pending, ops []ovsdb.Op) (ovsdb.Results, error) {
	r, err := first.Wait()
	for ovsdb.IsTimeout(err) {
		if err = c.checkSwitchRuns(); err == nil {
			r, err = c.db.Transact(ops...)
		}
	}
	return r, err
}
