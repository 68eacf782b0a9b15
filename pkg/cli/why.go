package cli

import (
	"github.com/spf13/cobra"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/why"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

func newWhyCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "why FROM TO[:PORT[/PROTOCOL]]",
		Short: "Say whether a connection would pass, and what decides that",
		Long: `Say whether a connection would pass, and what decides that.

FROM and TO are an address, [NAMESPACE/]POD, [NAMESPACE/]KIND/NAME with a kind such as
deploy or svc, or a Service's DNS name. With no port it asks about a ping. It shows
the rule that comes nearest to allowing it. It reads the tenants and policies, and
asks the switches on the way, for which it needs to exec in the agents' pods.
The exit status is 0 only if both say that the connection passes.`,
		Example: `  sluicectl why shop/web bank/db:5432
  sluicectl why -n shop deploy/front svc/back
  sluicectl why shop/web kube-system/service/kube-dns:53/UDP
  sluicectl why 203.0.113.7 shop/web:http --context staging`,
		Args: cobra.ExactArgs(2), ValidArgsFunction: cobra.NoFileCompletions,
	}
	user, asJSON := kube.NewUser(cmd.Flags()), cmd.Flags().Bool("json", false, "print JSON")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		from, to, err := parseEnds(args)
		if err != nil {
			return err
		}
		session, err := user.Connect()
		if err != nil {
			return err
		}
		answer, err := why.Ask(cmd.Context(), session, from, to)
		if err != nil {
			return err
		}
		if out := console.New(cmd.OutOrStdout()); *asJSON {
			err = printJSON(cmd, answer)
		} else {
			answer.Write(out)
			err = out.Err()
		}
		if err == nil && !answer.Passes {
			return errShown
		}
		return err
	}
	return cmd
}

func parseEnds(args []string) (from, to why.Target, err error) {
	if from, err = why.ParseTarget(args[0]); err == nil {
		to, err = why.ParseTarget(args[1])
	}
	switch {
	case err != nil:
		return from, to, usageError{err}
	case from.Port != "":
		return from, to, usagef("FROM is %.80q: give it with no port", args[0])
	}
	return from, to, nil
}
