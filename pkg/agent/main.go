// Package agent is sluice-agent, the node daemon. It repairs the Open vSwitch
// network and serves metrics. In Kubernetes it also installs Sluice, follows the
// other nodes, enforces NetworkPolicies and reports slow pods. No CNI call needs it
// to be running.
package agent

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net"
	"os/signal"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/pflag"
	"k8s.io/klog/v2"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
)

const usage = `sluice-agent follows the CNI config in force on this node. It repairs the Open
vSwitch network and serves /metrics, /healthz and /readyz. Pods start without it.

Usage:
  sluice-agent [flags]

Examples:
  # On any node
  sluice-agent
  # In Kubernetes: also follow the other nodes, and put Events on slow pods
  sluice-agent --node-name worker-1 --kubeconfig /etc/sluice/kubeconfig
  # Keep the node's own network wrapped, however its config changes
  sluice-agent --install wrap

Flags:
`

// The values of --install.
const (
	installWrap = "wrap"
	installOVS  = "ovs"
)

type options struct {
	confDir, binDir, metricsAddr    string
	nodeName, kubeconfig, daemonSet string
	install, settings, ovsSettings  string
	pools, taint                    string
	slow                            time.Duration
	networkPolicy, repairOnly       bool
	help, version                   bool
}

// Main runs the agent until SIGTERM or SIGINT, and returns its exit status.
func Main(args []string, stdout, stderr io.Writer) int {
	var o options
	flags := o.flags()
	err := flags.Parse(args)
	switch {
	case err == nil && o.help:
		_, _ = fmt.Fprint(stdout, usage, flags.FlagUsages())
		return 0
	case err == nil && o.version:
		_, _ = fmt.Fprintln(stdout, "sluice-agent", version.String())
		return 0
	case err == nil:
		err = o.check(flags.Args())
	}
	if err != nil {
		_, _ = fmt.Fprintf(stderr, "sluice-agent: %v\nRun 'sluice-agent --help' for usage.\n", err)
		return 2
	}

	log := slog.New(slog.NewTextHandler(stderr, nil))
	ctx, stop := signal.NotifyContext(context.Background(), syscall.SIGTERM, syscall.SIGINT)
	defer stop()
	klog.SetSlogLogger(log)
	if err := o.run(ctx, log); err != nil {
		log.Error("stopped", "err", err)
		return 1
	}
	return 0
}

func (o *options) run(ctx context.Context, log *slog.Logger) error {
	if o.repairOnly {
		return repairOnly(ctx, *o, log)
	}
	listener, err := net.Listen("tcp", o.metricsAddr)
	if err != nil {
		return fmt.Errorf("%w; is another agent running? If not, choose another --metrics-addr", err)
	}
	return run(ctx, *o, listener, log)
}

func (o *options) flags() *pflag.FlagSet {
	f := pflag.NewFlagSet("sluice-agent", pflag.ContinueOnError)
	f.SortFlags = false
	f.SetOutput(io.Discard)
	f.StringVar(&o.confDir, "conf-dir", conflist.DefaultDir, "the runtime's `folder` of CNI configs")
	f.StringVar(&o.binDir, "bin-dir", install.DefaultBinDir, "the runtime's `folder` of CNI plugins")
	f.StringVar(&o.metricsAddr, "metrics-addr", "127.0.0.1:9650", "`host:port` for metrics and probes")
	f.StringVar(&o.nodeName, "node-name", "", "this node's `name` in Kubernetes; turns on peers and Events")
	f.StringVar(&o.kubeconfig, "kubeconfig", "", "`file` with which to reach the API server from outside a pod")
	f.DurationVar(&o.slow, "slow-threshold", 5*time.Second, "a set-up that takes this long gets an Event")
	f.StringVar(&o.install, "install", "", "keep Sluice installed; `mode` is wrap (around the node's network) or ovs")
	f.StringVar(&o.settings, "settings", "", "JSON `file` of keys for the sluice entry that is installed")
	f.StringVar(&o.ovsSettings, "ovs-settings", "", "JSON `file` of keys for the sluice-ovs entry that is installed")
	f.StringVar(&o.pools, "pools", "", "JSON `file` of settings for the nodes that have certain labels")
	f.StringVar(&o.taint, "remove-taint", "", "take the taint with this `key` off the node once Sluice is in force")
	f.StringVar(&o.daemonSet, "daemonset", "", "on stopping, leave the node fit to do without an agent if the DaemonSet `namespace/name` has left it")
	f.BoolVar(&o.networkPolicy, "network-policy", false, "enforce NetworkPolicies on the Open vSwitch network")
	f.BoolVar(&o.repairOnly, "repair-only", false, "only repair the Open vSwitch network, as the agent that sluicectl install starts does")
	f.BoolVar(&o.version, "version", false, "print the version")
	f.BoolVarP(&o.help, "help", "h", false, "print this help")
	return f
}

func (o *options) check(rest []string) error {
	_, _, addrErr := net.SplitHostPort(o.metricsAddr)
	namespace, name, _ := strings.Cut(o.daemonSet, "/")
	switch {
	case len(rest) > 0:
		return fmt.Errorf("unexpected argument %q", rest[0])
	case o.confDir == "" || o.binDir == "":
		return errors.New("--conf-dir and --bin-dir cannot be empty")
	case addrErr != nil:
		return fmt.Errorf("--metrics-addr is %q: use HOST:PORT, such as 127.0.0.1:9650", o.metricsAddr)
	case o.slow <= 0:
		return errors.New("--slow-threshold must be positive")
	case o.install != "" && o.install != installWrap && o.install != installOVS:
		return fmt.Errorf("--install is %q: use wrap or ovs", o.install)
	case o.nodeName == "" && o.kubeconfig != "":
		return errors.New("--kubeconfig needs --node-name")
	case o.nodeName == "" && o.install == installOVS:
		return errors.New("--install ovs needs --node-name, to learn the node's subnets; without Kubernetes use 'sluicectl install --ovs'")
	case o.nodeName == "" && o.networkPolicy:
		return errors.New("--network-policy needs --node-name")
	case o.install == installWrap && o.networkPolicy:
		return errors.New("--network-policy is for the Open vSwitch network: a wrapped one enforces policies itself, or not at all")
	case o.settings != "" && o.install == "":
		return errors.New("--settings needs --install")
	case o.ovsSettings != "" && o.install != installOVS:
		return errors.New("--ovs-settings needs --install ovs")
	case cmp.Or(o.daemonSet, o.pools, o.taint) != "" && (o.install == "" || o.nodeName == ""):
		return errors.New("--daemonset, --pools and --remove-taint need --install and --node-name")
	case o.repairOnly && (o.install != "" || o.nodeName != ""):
		return errors.New("--repair-only goes with neither --install nor --node-name")
	case o.daemonSet != "" && (namespace == "" || name == ""):
		return fmt.Errorf("--daemonset is %q: use NAMESPACE/NAME", o.daemonSet)
	}
	return nil
}
