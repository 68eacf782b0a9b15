package clusterstatus

import (
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/install/status"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// Write prints a line for each node.
func (c *Cluster) Write(out *console.Writer) {
	well, all := c.count(Healthy), len(c.Nodes)-c.count(LeftOut)
	switch {
	case c.Healthy:
		out.Linef("Sluice is %s on %s.\n", out.Paint(console.Green, "healthy"), console.Count(all, "node"))
	case c.count(Unhealthy) > 0:
		out.Linef("Sluice is %s on %d of %s.\n", out.Paint(console.Red, "unhealthy"), c.count(Unhealthy), console.Count(all, "node"))
	default:
		out.Linef("Sluice's health is %s on %d of %s.\n", out.Paint(console.Yellow, "unknown"), all-well, console.Count(all, "node"))
	}
	var rows [][]string
	for _, n := range c.Nodes {
		running, waiting, detail := "", "", n.Cause
		if n.Status != nil {
			running, waiting = strconv.Itoa(n.Status.Running), strconv.Itoa(n.Status.Waiting)
			if warning := first(n.Status, status.Warning); detail == "" && warning != "" {
				detail = "warning, " + warning
			}
		}
		rows = append(rows, []string{n.Name, string(n.State), running, waiting, detail})
	}
	out.Table("llrrl", []string{"NODE", "STATE", "RUNNING", "WAITING", "DETAIL"}, rows)
}
