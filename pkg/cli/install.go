package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/install"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

type installFlags struct {
	install.Options
	asJSON, ovs                   bool
	workers                       int
	name, datapath                string
	set, ovsSet, subnets, cluster []string
}

func newInstallCommand() *cobra.Command {
	var f installFlags
	cmd := &cobra.Command{
		Use:   "install",
		Short: "Wrap this node's network in Sluice, or set up the Open vSwitch network",
		Long: `Wrap this node's network in Sluice, or set up the Open vSwitch network.

It copies the plugins from sluicectl's own folder, then writes a config that
sorts first. It never edits the config that it wraps, and running pods are not
touched. New pods get that config as it is then. Run it again to upgrade or to
change a setting; the settings that you leave out stay as they are.`,
		Example: `  # See what would change, then wrap the current network
  sudo sluicectl install --dry-run
  sudo sluicectl install

  # Change settings; null restores a default
  sudo sluicectl install --workers 32 --set queueTimeout=2m --set maxClass=null

  # Set up the Open vSwitch network
  sudo sluicectl install --ovs --subnet 10.128.0.0/23 --cluster-cidr 10.128.0.0/14

  # On k3s
  sudo sluicectl install --conf-dir /var/lib/rancher/k3s/agent/etc/cni/net.d \
    --bin-dir /var/lib/rancher/k3s/data/cni`,
		RunE: f.run,
	}
	addNodeFlags(cmd, &f.ConfDir, &f.BinDir, &f.asJSON)
	flags := cmd.Flags()
	flags.BoolVar(&f.DryRun, "dry-run", false, "show the changes without making them")
	flags.BoolVar(&f.Force, "force", false, "install although Cilium has renamed configs before, or the runtime seems set up for something else")
	flags.IntVar(&f.workers, "workers", 0, "let at most `N` ADDs run at once (default: the pool sizes itself)")
	flags.StringArrayVar(&f.set, "set", nil, "give the sluice plugin a `KEY=VALUE`; repeatable")
	flags.BoolVar(&f.ovs, "ovs", false, "set up the Open vSwitch network instead of wrapping")
	flags.StringSliceVar(&f.subnets, "subnet", nil, "with --ovs: this node's pod `CIDR`, one for each IP family")
	flags.StringSliceVar(&f.cluster, "cluster-cidr", nil, "with --ovs: the `CIDR` of the whole cluster's pods, never masqueraded")
	flags.StringVar(&f.datapath, "datapath", "", "with --ovs: `TYPE` system for the kernel's (the default), or netdev for userspace")
	flags.StringVar(&f.name, "name", "", "with --ovs: the network's `NAME` (default \""+install.DefaultNetwork+"\")")
	flags.StringArrayVar(&f.ovsSet, "ovs-set", nil, "with --ovs: give the sluice-ovs plugin a `KEY=VALUE`; repeatable")
	suggest(cmd, "datapath", "system", "netdev")
	suggestKeys(cmd, "set", metaconfig.Settings.Names())
	suggestKeys(cmd, "ovs-set", configkey.OVS.Names())
	return cmd
}

func suggestKeys(cmd *cobra.Command, flag string, keys []string) {
	var starts []string
	for _, key := range keys {
		starts = append(starts, key+"=")
	}
	// This fails only for an unknown flag.
	_ = cmd.RegisterFlagCompletionFunc(flag, cobra.FixedCompletions(starts, cobra.ShellCompDirectiveNoFileComp|cobra.ShellCompDirectiveNoSpace))
}

func (f *installFlags) run(cmd *cobra.Command, _ []string) error {
	settings, err := parseKeys("--set", f.set, metaconfig.Settings)
	if err != nil {
		return err
	}
	if cmd.Flags().Changed("workers") {
		if f.workers < 1 || f.workers > metaconfig.MaxWorkers {
			return usagef("--workers is %d: use 1 to %d, or --set workers=null for the default", f.workers, metaconfig.MaxWorkers)
		}
		settings["workers"] = json.RawMessage(strconv.Itoa(f.workers))
	}
	network, err := f.network(cmd)
	if err != nil {
		return err
	}
	f.Settings, f.KeepSettings, f.OnNode = settings.JSON(), true, true
	if f.SourceDir, err = install.OwnDir(); err != nil {
		return err
	}

	var result install.Result
	if f.ovs {
		result, err = install.OVS(cmd.Context(), f.Options, network)
	} else {
		result, err = install.Wrap(cmd.Context(), f.Options)
	}
	switch {
	case err == nil && !f.DryRun:
		result.UpdateBridge(cmd.Context(), f.Options)
		result.StartNRIPlugin(cmd.Context())
	case errors.Is(err, install.ErrNoSource):
		err = fmt.Errorf("%w.\nInstall a network first, name the runtime's folder with --conf-dir (k3s has its own), or set up ours with --ovs --subnet CIDR", err)
	case errors.Is(err, install.ErrRuntime):
		err = fmt.Errorf("%w.\nIf that is not so on this node, install with --force", err)
	case errors.Is(err, install.ErrBadSettings):
		err = usageError{err}
	}
	return showResult(cmd, result, err, f.DryRun, f.asJSON, installSummary(result, f.DryRun))
}

func (f *installFlags) network(cmd *cobra.Command) (install.Network, error) {
	for _, flag := range []string{"subnet", "cluster-cidr", "datapath", "name", "ovs-set"} {
		if cmd.Flags().Changed(flag) && !f.ovs {
			return install.Network{}, usagef("--%s is for the Open vSwitch network: add --ovs", flag)
		}
	}
	keys, err := parseKeys("--ovs-set", f.ovsSet, configkey.OVS)
	if err != nil {
		return install.Network{}, err
	}
	for key, cidrs := range map[string][]string{"subnets": f.subnets, "clusterCIDRs": f.cluster} {
		for i, cidr := range cidrs {
			cidrs[i] = strings.TrimSpace(cidr)
			if _, err := netip.ParsePrefix(cidrs[i]); err != nil {
				return install.Network{}, usagef("%q is not a CIDR: write an address and a prefix length, such as 10.128.0.0/23", cidr)
			}
		}
		if len(cidrs) > 0 {
			list, _ := json.Marshal(cidrs) // strings always encode
			if err := setKey(keys, key, list); err != nil {
				return install.Network{}, err
			}
		}
	}
	if f.datapath != "" {
		keys["datapath"] = cni.Quote(f.datapath)
	}
	return install.Network{Name: f.name, Keys: keys.JSON()}, nil
}

func installSummary(r install.Result, dryRun bool) string {
	what := fmt.Sprintf("runs the network %q", r.Network)
	if r.Source != "" {
		what = fmt.Sprintf("wraps the network %q from %s", r.Network, r.Source)
	}
	var more string
	if r.Repaired != "" {
		more = fmt.Sprintf("\nThe bridge is up to date again. It differed: %s.", console.Text(r.Repaired))
	}
	if r.Agent != "" {
		more += fmt.Sprintf("\nAn agent keeps the network repaired, %s.", r.Agent)
	}
	switch {
	case more != "":
		return fmt.Sprintf("Installed: %s %s.%s", r.Config, what, more)
	case len(r.Changes) == 0:
		return fmt.Sprintf("Already installed, nothing to change: %s %s.", r.Config, what)
	case dryRun:
		return fmt.Sprintf("Dry run, nothing changed. After an install, %s %s.", r.Config, what)
	}
	return fmt.Sprintf("Installed: %s %s.", r.Config, what)
}
