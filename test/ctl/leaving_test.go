package ctl_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func (h *host) sh(script string) string {
	h.t.Helper()
	return h.Must("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+script)
}

// traces describes all that the OVS network could leave on a node.
func (h *host) traces() string {
	return h.sh(`ip -br link | grep -v ovs-netdev; ip route; ip -6 route; ip rule; nft -s list ruleset; iptables-legacy -S FORWARD
		for table in bridge port qos controller ct_zone ct_timeout_policy; do ovs-vsctl list $table; done
		find /run /var/lib -name '*sluice*' -o -name '*.v1'; grep -lsx sluice-agent /proc/[0-9]*/comm || true`)
}

func (h *host) awaitTraces(want string) {
	h.t.Helper()
	rig.Eventually(h.t, "the node to be as it was", func() error {
		if got := h.traces(); got != want {
			return fmt.Errorf("it had\n%s\nand has\n%s", want, got)
		}
		return nil
	})
}

func (h *host) restartSwitch() {
	h.t.Helper()
	pid, err := h.PID(node.VSwitchd)
	h.must(err)
	h.sh(fmt.Sprintf("kill -KILL %d; while [ -e /proc/%[1]d ]; do sleep 0.01; done", pid))
	h.must(h.StartDaemon(rig.Context(h.t), node.VSwitchd))
}

func (h *host) awaitTraffic(p *rig.Pod) {
	h.t.Helper()
	rig.Eventually(h.t, "the pod's traffic", func() error {
		ctx, cancel := context.WithTimeout(h.t.Context(), time.Second)
		defer cancel()
		return p.Ping(ctx, p.Gateway(0))
	})
}

func TestAfterAnInstallTrafficComesBackByItself(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	contains(t, h.ctl(0, installOVS...).stdout, "keeps the network repaired", "when it boots")
	p := h.startPod("web")
	h.restartSwitch()
	h.awaitTraffic(p)

	contains(t, h.Must("sh", "-c", `timeout 60 "$0" --repair-only --conf-dir "$1" 2>&1`, filepath.Join(h.binDir, "sluice-agent"), h.confDir), "another agent repairs")

	// An upgrade replaces its program.
	upgrade := t.TempDir()
	for _, name := range []string{"sluice", "sluice-ovs", "sluice-agent", "sluicectl"} {
		program, err := os.ReadFile(filepath.Join(rig.BinDir(), name))
		h.must(errors.Join(err, os.WriteFile(filepath.Join(upgrade, name), append(program, "newer"...), 0o755)))
	}
	h.sluicectl = filepath.Join(upgrade, "sluicectl")
	h.ctl(0, "install")
	rig.Eventually(t, "one agent, of the new program", func() error {
		if got := h.sh(`for comm in $(grep -lsx sluice-agent /proc/[0-9]*/comm); do tail -c 5 ${comm%comm}exe; done`); got != "newer" {
			return fmt.Errorf("their programs end in %q", got)
		}
		return nil
	})
	h.restartSwitch()
	h.awaitTraffic(p)
}

func TestSystemdIsGivenTheAgent(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	const unit = "/etc/systemd/system/sluice-repair.service"
	h.must(os.MkdirAll(h.Path("/run/systemd/system"), 0o755))
	h.must(h.Do(func() error { return unix.Mount("tmpfs", "/etc/systemd", "tmpfs", 0, "") }))
	// This one starts a unit's command, whose quoting is also the shell's.
	dir := t.TempDir()
	h.must(os.WriteFile(filepath.Join(dir, "systemctl"), []byte(`#!/bin/sh
echo "$*" >>/run/systemctl.log
[ "$1" != restart ] || setsid sh -c "exec $(sed -n 's/^ExecStart=//p' `+unit+`)" >/dev/null 2>&1 &
`), 0o755))
	t.Setenv("PATH", dir+":"+os.Getenv("PATH"))
	contains(t, h.ctl(0, installOVS...).stdout, "as sluice-repair.service")
	h.ctl(0, "install")
	equal(t, "what systemctl was asked", "daemon-reload\nenable sluice-repair.service\nrestart sluice-repair.service\n", h.sh("cat /run/systemctl.log"))
	p := h.startPod("web")
	h.restartSwitch()
	h.awaitTraffic(p)
	h.delAsContainerd(p)
	contains(t, h.ctl(0, "uninstall").stdout, "removed "+unit)
}

func TestNothingOfTheOVSNetworkIsLeft(t *testing.T) {
	for name, leave := range map[string]func(*host, *rig.Pod){
		"after the last pod": func(h *host, p *rig.Pod) {
			h.delAsContainerd(p)
			contains(h.t, h.ctl(0, "uninstall", "--dry-run").stdout, "would remove the bridge sluice0")
			contains(h.t, h.ctl(0, "uninstall").stdout, "removed the bridge sluice0")
		},
		"before the last pod": func(h *host, p *rig.Pod) {
			contains(h.t, h.ctl(0, "uninstall", "--force").stderr, "still has pods")
			h.restartSwitch()
			h.awaitTraffic(p)
			h.delAsCRIO(p)
			rig.Eventually(h.t, "the agent to take the bridge down", func() error {
				if _, err := os.Stat(h.Path("/run/sluice-ovs")); err == nil {
					return errors.New("its state is there")
				}
				return nil
			})
		},
	} {
		t.Run(name, func(t *testing.T) {
			h := newHost(t, node.Options{OVS: true})
			h.sh("iptables-nft -P FORWARD DROP; iptables-legacy -P FORWARD DROP")
			before := h.traces()
			h.ctl(0, append(installOVS, "--ovs-set", `peers=[{"address": "192.0.2.2", "subnets": ["10.128.2.0/24"]}]`)...)
			leave(h, h.startPod("web"))
			h.ctl(0, "uninstall", "--purge")
			h.awaitTraces(before)
			equal(t, "the files", map[string]string{}, h.snapshot(h.confDir, h.binDir))
		})
	}
}

func TestUpgradeRemovesWhatTheLastReleasesUninstallLeft(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.sh("iptables-legacy -S")
	before, current := h.traces(), h.sluicectl
	h.sluicectl = filepath.Join(rig.LastReleaseDir(t), "sluicectl")
	h.ctl(0, installOVS...)
	h.delAsContainerd(h.startPod("web"))
	h.ctl(0, "uninstall")
	h.sh("ovs-vsctl del-br sluice0")
	h.sluicectl = current
	h.ctl(0, "uninstall", "--purge")
	h.awaitTraces(before)
}

func TestAnotherNetworksPodsAreReleasedAfterATakeover(t *testing.T) {
	for _, wrapped := range []bool{false, true} {
		t.Run("wrapped is "+strconv.FormatBool(wrapped), func(t *testing.T) {
			h := newHost(t, node.Options{OVS: true})
			h.provide("bridge", "host-local")
			h.write("10-bridge.conflist", secondNetwork)
			if wrapped {
				h.ctl(0, "install")
			}
			first, second := h.network().MustAdd("shop", "first"), h.network().MustAdd("shop", "second")
			h.ctl(0, installOVS...)
			h.delAsContainerd(first)
			h.must(os.Remove(h.conf("10-bridge.conflist")))
			h.ctl(0, "install")
			h.delAsContainerd(second)
			h.wantNoLeases()
			equal(t, "the runtime's cache, and the veths", "", strings.TrimSpace(h.sh("ls /var/lib/cni/results; ip -br link show type veth")))
		})
	}
}
