package status

import (
	"fmt"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// Write prints the status for a terminal, with at most maxCalls calls.
func (s *Status) Write(out *console.Writer, maxCalls int) {
	switch {
	case !s.Healthy:
		out.Linef("Sluice is %s.\n", out.Paint(console.Red, "unhealthy"))
	case slices.ContainsFunc(s.Checks, func(c Check) bool { return c.Name == policiesCheck && c.State != OK }):
		out.Linef("Sluice is %s, but %s.\n", out.Paint(console.Green, "healthy"), out.Paint(console.Yellow, "see the warning about NetworkPolicies"))
	case slices.ContainsFunc(s.Checks, func(c Check) bool { return c.Name == firewallCheck }):
		out.Linef("Sluice is %s, but %s.\n", out.Paint(console.Green, "healthy"), out.Paint(console.Yellow, "the node's firewall stops some of the pods' traffic"))
	case slices.ContainsFunc(s.Checks, func(c Check) bool { return c.Name == encryptionCheck && c.State != OK }):
		out.Linef("Sluice is %s, but %s.\n", out.Paint(console.Green, "healthy"), out.Paint(console.Yellow, "WireGuard does not reach every other node"))
	default:
		out.Linef("Sluice is %s.\n", out.Paint(console.Green, "healthy"))
	}
	styles := map[State]console.Style{OK: console.Green, Warning: console.Yellow, Failed: console.Red}
	for _, c := range s.Checks {
		out.Linef("%-9s  %s  %s", c.Name, out.Paint(styles[c.State], fmt.Sprintf("%-7s", c.State)), console.Text(c.Detail))
	}
	if len(s.Calls) == 0 {
		return
	}
	var rows [][]string
	for _, c := range s.Calls[:min(maxCalls, len(s.Calls))] {
		rows = append(rows, []string{
			c.State, console.Ms(float64(c.StateMs)), console.Ms(float64(c.TotalMs)), c.Command, c.Class, console.Pod(c.PodNamespace, c.PodName, c.ContainerID),
		})
	}
	out.Linef("")
	out.Table("lrrlll", []string{"STATE", "FOR", "TOTAL", "CALL", "CLASS", "POD"}, rows)
	if more := len(s.Calls) - len(rows); more > 0 {
		out.Linef("and %d more", more)
	}
}
