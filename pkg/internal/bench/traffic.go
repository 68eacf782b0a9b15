package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// A TrafficResult is a whole run of the data-plane benchmark.
type TrafficResult struct {
	V        int       `json:"v"`
	Rounds   int       `json:"rounds"`
	Seconds  float64   `json:"seconds"` // of each measurement
	Datapath string    `json:"datapath"`
	Machine  Machine   `json:"machine"`
	Paths    []Path    `json:"paths"`
	LeftOut  []LeftOut `json:"leftOut"`
	Warnings []string  `json:"warnings"`
}

// A Path is what one arm gives TCP between two pods, on one node or on two.
type Path struct {
	Arm                  string `json:"arm"`
	About                string `json:"about"`
	Nodes                int    `json:"nodes"`
	Against              string `json:"against,omitempty"` // the arm that it is compared with
	GbitPerSecond        Spread `json:"gbitPerSecond"`
	RoundTripUs          Spread `json:"roundTripUs"`
	ConnectionsPerSecond Spread `json:"connectionsPerSecond"`
}

// RunTraffic measures each arm's paths, each figure for the given time. Of the settings it takes no load.
func RunTraffic(ctx context.Context, s Settings, each time.Duration) (*TrafficResult, error) {
	result := &TrafficResult{V: Version, Rounds: s.Rounds, Seconds: each.Seconds(), Datapath: s.Datapath, Machine: describeMachine(ctx), LeftOut: []LeftOut{}}
	all := slices.DeleteFunc(topologies(s.Datapath), func(t topology) bool {
		err := t.arm(s, 1).checkInstalled(s)
		if t.tunnel == overWireGuard && !links.HasWireGuard() {
			err = errors.New("the kernel has no WireGuard")
		}
		if err != nil && !slices.ContainsFunc(result.LeftOut, func(l LeftOut) bool { return l.Arm == t.name }) {
			result.LeftOut = append(result.LeftOut, LeftOut{t.name, err.Error()})
		}
		return err != nil
	})
	if len(all) == 0 {
		return nil, fmt.Errorf("no arm can run; for %s, %s", result.LeftOut[0].Arm, result.LeftOut[0].Why)
	}

	figures, busy := make([]struct{ gbit, roundTrip, connections []float64 }, len(all)), 0
	for round := range s.Rounds {
		for turn := range all {
			i := (round + turn) % len(all)
			t, f := all[i], &figures[i]
			if s.Progress != nil {
				s.Progress(Progress{Round: round + 1, Arm: t.String(), Step: "measuring"})
			}
			got, err := t.measure(ctx, s, each)
			if ctx.Err() != nil {
				return nil, errors.New("interrupted")
			}
			if err != nil {
				return nil, fmt.Errorf("arm %s: %w", t, err)
			}
			f.gbit, f.roundTrip, f.connections = append(f.gbit, got.gbit), append(f.roundTrip, got.roundTripUs), append(f.connections, got.connections)
			if got.busy {
				busy++
			}
		}
	}
	for i, t := range all {
		f := figures[i]
		result.Paths = append(result.Paths, Path{t.name, t.about, t.nodes, t.against, spreadOf(f.gbit), spreadOf(f.roundTrip), spreadOf(f.connections)})
	}
	result.Warnings = busyWarnings(busy, s.Rounds*len(all))
	return result, nil
}

// Write prints the result for a person.
func (r *TrafficResult) Write(out *console.Writer) {
	out.Linef("%s. %s\n", out.Paint(console.Bold, "TCP between two pods"), console.Text(r.Machine.method(r.Rounds, r.Datapath)))
	var rows [][]string
	var notes []string
	for _, p := range r.Paths {
		base := slices.IndexFunc(r.Paths, func(other Path) bool { return other.Arm == p.Against && other.Nodes == p.Nodes })
		cell := func(format string, figure func(Path) Spread) string {
			text := fmt.Sprintf(format, figure(p).Median)
			if base >= 0 {
				text += fmt.Sprintf(" (%.2f)", figure(p).Median/figure(r.Paths[base]).Median)
			}
			return text
		}
		rows = append(rows, []string{
			p.Arm, fmt.Sprint(p.Nodes), cell("%.3g", func(p Path) Spread { return p.GbitPerSecond }),
			cell("%.0f µs", func(p Path) Spread { return p.RoundTripUs }), cell("%.0f", func(p Path) Spread { return p.ConnectionsPerSecond }), p.Against,
		})
		if note := p.Arm + ": " + p.About + "."; !slices.Contains(notes, note) {
			notes = append(notes, note)
		}
	}
	out.Table("lrrrrl", []string{"ARM", "NODES", "GBIT/S", "ROUND TRIP", "CONNECTIONS/S", "AGAINST"}, rows)
	out.Linef("\nIn brackets is the ratio to the arm in the last column, on as many nodes.")
	for _, left := range r.LeftOut {
		notes = append(notes, left.String())
	}
	for _, note := range append(notes, r.Warnings...) {
		out.Linef("%s", console.Text(note))
	}
}
