package cli

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/removal"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

type uninstallFlags struct {
	install.Options
	install.Removal
	asJSON, cluster bool
	root            string
	plan            removal.Plan
	user            *kube.User
}

func newUninstallCommand() *cobra.Command {
	f := uninstallFlags{Options: install.Options{OnNode: true}}
	cmd := &cobra.Command{
		Use:   "uninstall",
		Short: "Take Sluice off this node, or off every node of a cluster",
		Long: `Take Sluice off this node, or off every node of a cluster.

Running pods keep their network. An Open vSwitch network goes with its bridge,
routes, firewall rules and state. The plugins stay, because CRI-O and Multus
delete a pod with the config that added it. --purge removes them too, once the
runtime's cache holds no such pod. The timing log always stays.

With --cluster it does the same on each node, in a privileged pod that it
deletes again. Remove the agents' DaemonSet first. With --purge it then deletes
the switches' DaemonSet too.`,
		Example: `  # Hand the node back to the network that was wrapped
  sudo sluicectl uninstall

  # Later, when the pods that Sluice added are gone
  sudo sluicectl uninstall --purge

  # After "helm uninstall", from anywhere that kubectl works
  sluicectl uninstall --cluster --image registry.example.com/sluice:1`,
		RunE: f.run,
	}
	addNodeFlags(cmd, &f.ConfDir, &f.BinDir, &f.asJSON)
	flags := cmd.Flags()
	flags.BoolVar(&f.Purge, "purge", false, "remove the plugins too")
	flags.StringVar(&f.CacheDir, "cache-dir", install.DefaultCacheDir, "the `DIR` in which the runtime caches its pods' network configs")
	flags.BoolVar(&f.DryRun, "dry-run", false, "show the changes without making them")
	flags.BoolVar(&f.Force, "force", false, "remove the Open vSwitch network's config although it has pods")
	flags.BoolVar(&f.cluster, "cluster", false, "do it on every node of the cluster")
	flags.StringVar(&f.plan.Image, "image", removal.DefaultImage, "with --cluster: Sluice's `IMAGE`")
	flags.StringArrayVar(&f.plan.PullSecrets, "image-pull-secret", nil, "with --cluster: the `NAME` of a Secret with which to pull it")
	flags.StringVar(&f.root, "root", "", "the `DIR` at which such a pod has its node's files")
	_, _ = flags.MarkHidden("root"), cmd.MarkFlagDirname("cache-dir") // these fail only for an unknown flag
	f.user = kube.NewUser(flags)
	return cmd
}

func (f *uninstallFlags) run(cmd *cobra.Command, _ []string) error {
	if f.cluster {
		return f.runOnCluster(cmd)
	}
	for _, flag := range []string{f.user.GivenFlag(), "image", "image-pull-secret"} {
		if cmd.Flags().Changed(flag) {
			return usagef("--%s is for a whole cluster: add --cluster", flag)
		}
	}
	if f.root != "" {
		if err := errors.Join(syscall.Chroot(f.root), os.Chdir("/")); err != nil {
			return fmt.Errorf("entering %s: %w", f.root, err)
		}
	}
	result, err := install.Uninstall(cmd.Context(), f.Options, f.Removal)
	summary := "Uninstalled."
	switch {
	case len(result.Changes)+len(result.Removed) == 0:
		summary = fmt.Sprintf("Nothing to change: %s holds no config that install wrote.", f.ConfDir)
	case f.DryRun:
		summary = "Dry run, nothing changed."
	case !f.Purge:
		summary += " The plugins stay for the pods that they added; once those are gone, --purge removes them."
	}
	return showResult(cmd, result, err, f.DryRun, f.asJSON, summary)
}

func (f *uninstallFlags) runOnCluster(cmd *cobra.Command) error {
	cmd.Flags().Visit(func(flag *pflag.Flag) {
		if slices.Contains([]string{"conf-dir", "bin-dir", "cache-dir", "purge", "force", "dry-run"}, flag.Name) {
			f.plan.Args = append(f.plan.Args, "--"+flag.Name+"="+flag.Value.String())
		}
	})
	session, err := f.user.Connect()
	if err != nil {
		return err
	}
	nodes, err := removal.Run(cmd.Context(), session, f.plan)
	if err != nil {
		return orInterrupted(err)
	}
	out, failed := console.New(cmd.OutOrStdout()), 0
	for _, n := range nodes {
		if n.Error != "" {
			failed++
		}
		for line := range strings.Lines(strings.TrimSpace(n.Output + "\n" + n.Error)) {
			if !f.asJSON {
				out.Linef("%s: %s", console.Text(n.Name), console.Text(strings.TrimSpace(line)))
			}
		}
	}
	if f.asJSON {
		err = printJSON(cmd, struct {
			Nodes []removal.Node `json:"nodes"`
		}{nodes})
	}
	if failed > 0 {
		err = fmt.Errorf("%d of %s still have Sluice: see above, and run this again", failed, console.Count(len(nodes), "node"))
	} else if f.Purge && !f.DryRun && err == nil {
		var deleted bool
		if deleted, err = removal.DeleteSwitches(cmd.Context(), session); deleted && !f.asJSON {
			out.Linef("Deleted the DaemonSet sluice-switch.")
		}
	}
	return errors.Join(err, out.Err())
}
