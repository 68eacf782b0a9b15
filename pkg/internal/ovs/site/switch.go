package site

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// PingLimit leaves STATUS the time to give its answer.
const PingLimit = 3500 * time.Millisecond

// Ping asks both daemons at once.
func (s *Site) Ping(ctx context.Context) (switchErr, dbErr error) {
	answer := make(chan error, 1)
	go func() { answer <- bridge.PingDB(ctx, s.Config.OVSRunDir) }()
	return bridge.PingSwitch(ctx, s.Config.OVSRunDir), <-answer
}

// CheckDatapath returns an error unless the switch has the one that the config names.
func (s *Site) CheckDatapath() error {
	offered, err := s.OVS.Datapaths()
	if err == nil && !s.Userspace() && (!links.HasKernelDatapath() || (len(offered) > 0 && !slices.Contains(offered, ovsconfig.Kernel))) {
		return cni.Errorf(cni.ErrNotAvailable,
			`Open vSwitch has no kernel datapath here: load it with "modprobe openvswitch" and restart ovs-vswitchd, or set "datapath": "netdev" for the slower userspace one`)
	}
	return err
}

var errNoUpcalls = cni.Errorf(cni.ErrLimitedConnectivity,
	"the switch handles no packets, as Open vSwitch 3.1.0 does if it starts within 10 s of a boot: restart ovs-vswitchd")

// CheckUpcalls returns an error if no packet gets from the kernel's datapath to the switch.
// The counters outlast a restart, so it sends packets of its own before it believes them.
func (s *Site) CheckUpcalls() error {
	if s.Userspace() {
		return nil
	}
	sent, lost, err := links.Upcalls()
	if err != nil || sent > lost {
		return err
	}
	if rows, err := s.OVS.Read(s.Config.Bridge); err != nil || rows.Waits { // then it is meant to handle none yet
		return err
	}
	for range 20 {
		gateway, err := links.FindGateway(s.Config.Bridge)
		if err == nil {
			err = gateway.Probe()
		}
		if errors.Is(err, links.ErrNoGateway) || errors.Is(err, unix.ENETDOWN) {
			return nil // that is a fault of its own, which inspection reports
		} else if err != nil && sent > 0 {
			return fmt.Errorf("the switch has handled no packet so far, and sending it one failed: %w", err)
		}
		if sent, lost, err = links.Upcalls(); err != nil || sent > lost || sent == 0 {
			return err
		}
		pause.For(s.Ctx, 50*time.Millisecond)
	}
	return errNoUpcalls
}

// ReadTSO returns the state of segmentation offload, which pods' offloads follow on the userspace datapath.
func (s *Site) ReadTSO(gateway links.Gateway) (tso description.TSO, err error) {
	if !s.Userspace() {
		return tso, nil
	}
	if tso.OnGateway, err = gateway.HasTSO(); err == nil {
		tso.Asked, err = s.OVS.TSOIsAsked()
	}
	if err == nil && tso.Asked {
		tso.AtStart, err = gateway.OpenedForTSO()
	}
	return tso, err
}
