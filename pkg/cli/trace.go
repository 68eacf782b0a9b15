package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	"github.com/sluice-cni/sluice/pkg/internal/kube/why"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/trace"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

type traceFlags struct {
	model.Probe
	confDir         string
	asJSON, verbose bool
}

func newTraceCommand() *cobra.Command {
	var f traceFlags
	cmd := &cobra.Command{
		Use:   "trace FROM TO[:PORT[/PROTOCOL]]",
		Short: "Ask this node's switch what it would do with a packet",
		Long: `Ask this node's switch what it would do with the first packet of a connection
between two addresses. Start on the sender's node; if the packet would leave by
the tunnel, the answer has the command for the next node. In Kubernetes,
"sluicectl why" does all of that.`,
		Example: "  sudo sluicectl trace 10.128.0.2 10.128.2.4:80",
		Args:    cobra.ExactArgs(2), ValidArgsFunction: cobra.NoFileCompletions, RunE: f.run,
	}
	addConfDirFlag(cmd, &f.confDir)
	flags := cmd.Flags()
	flags.BoolVar(&f.OwnNode, "from-node", false, "FROM is this node itself")
	flags.BoolVar(&f.ViaNode, "through-service", false, "FROM is a local pod, and TO the backend of the service that it calls")
	flags.StringVar(&f.Tunnel, "tunnel", "", "the packet comes from a peer, with the `HEADERS` that its trace gave")
	flags.StringSliceVar(&f.Namespaces, "namespaces", nil, "with --json, also give the tenants of these `NAMESPACES`")
	flags.BoolVarP(&f.verbose, "verbose", "v", false, "print every flow that the packet meets")
	flags.BoolVar(&f.asJSON, "json", false, "print JSON")
	cmd.MarkFlagsMutuallyExclusive("from-node", "through-service", "tunnel")
	return cmd
}

func (f *traceFlags) run(cmd *cobra.Command, args []string) error {
	from, to, err := parseEnds(args)
	if err != nil {
		return err
	}
	if !from.Addr.IsValid() || !to.Addr.IsValid() || from.Addr.Is4() != to.Addr.Is4() || (to.Port != "" && to.Number() == 0) {
		return usagef("give two addresses of one family, and a port by its number; sluicectl why takes names")
	}
	f.From, f.To, f.Protocol, f.Port = from.Addr, to.Addr, policy.Protocols[to.Transport()], to.Number()
	pods, err := installedNetwork(f.confDir)
	if err != nil {
		return err
	}
	t, err := trace.Of(cmd.Context(), pods, f.Probe)
	if err != nil {
		return err
	}
	if f.asJSON {
		return printJSON(cmd, t)
	}
	out := console.New(cmd.OutOrStdout())
	if f.verbose {
		out.Linef("%s", console.Lines(t.Steps))
	}
	if out.Linef("The switch %s.", why.Describe(t)); t.Outcome == model.ToTunnel {
		out.Linef("On the node that has %s, run: sluicectl trace --tunnel %s %s '%s'", f.To, t.Tunnel, f.From, console.Text(args[1]))
	}
	for _, warning := range t.Warnings {
		out.Linef("%s %s", out.Paint(console.Yellow, "Warning:"), console.Text(warning))
	}
	return out.Err()
}

func installedNetwork(confDir string) (*site.Network, error) {
	folder, err := conflist.Read(confDir)
	if err != nil {
		return nil, err
	}
	file := folder.Sluice()
	if file != nil && file.Err != nil {
		return nil, file.Err
	}
	if file == nil || file.List.OVS() == nil {
		return nil, fmt.Errorf("no config in %s has Sluice's Open vSwitch network, so there is no switch to ask", confDir)
	}
	config, err := ovsconfig.Parse(file.List.OVS())
	if err != nil {
		return nil, fmt.Errorf("%s: %w", file.Path, err)
	}
	return site.New(file.List.Name, config, nil).From(file.Path), nil
}
