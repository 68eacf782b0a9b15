package bench

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/containernetworking/cni/pkg/invoke"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
	"github.com/sluice-cni/sluice/pkg/node"
)

// The loads.
const (
	Burst  = "burst"  // every pod at once
	Steady = "steady" // pods at a fixed rate
	Churn  = "churn"  // on a node that has its pods, each is replaced, at a fixed rate
)

// Settings are what all arms of a run share.
type Settings struct {
	Load     string  `json:"load"`
	Pods     int     `json:"pods"`
	Rate     float64 `json:"rate,omitempty"` // pods a second, but for a burst
	Rounds   int     `json:"rounds"`
	Datapath string  `json:"datapath"`

	CNIPath  []string       `json:"-"`
	LogDir   string         `json:"-"` // where to keep the timing logs, if anywhere
	Progress func(Progress) `json:"-"` // called one at a time
}

// Progress says how far a run has come.
type Progress struct {
	Round       int // from 1
	Arm, Step   string
	Done, Total int
}

// Run measures the arms whose programs are installed, and names the others.
func Run(ctx context.Context, s Settings, arms []Arm) (*Result, error) {
	result := &Result{V: Version, Settings: s, Machine: describeMachine(ctx), LeftOut: []LeftOut{}}
	arms = slices.DeleteFunc(slices.Clone(arms), func(a Arm) bool {
		err := a.checkInstalled(s)
		if err != nil {
			result.LeftOut = append(result.LeftOut, LeftOut{a.Name, err.Error()})
		}
		return err != nil
	})
	if len(arms) == 0 {
		return nil, fmt.Errorf("no arm can run; for %s, %s", result.LeftOut[0].Arm, result.LeftOut[0].Why)
	}

	plays, busy := 0, 0
	rounds := make([][]*round, len(arms))
	for number := range s.Rounds {
		for turn := range arms {
			i := (number + turn) % len(arms) // so that no arm always follows the same one's clean-up
			r, err := runRound(ctx, s, arms[i], number+1)
			if ctx.Err() != nil {
				return nil, errors.New("interrupted")
			}
			if err != nil {
				return nil, fmt.Errorf("arm %s: %w", arms[i].Name, err)
			}
			rounds[i], plays, busy = append(rounds[i], r), plays+r.plays, busy+r.busy
		}
	}
	result.Warnings = busyWarnings(busy, plays)
	for i, a := range arms {
		summary, err := summarise(s, a, rounds[i])
		if err != nil {
			return nil, err
		}
		result.Arms = append(result.Arms, summary)
	}
	return result, nil
}

func (a Arm) checkInstalled(s Settings) error {
	var plugins []string
	if a.wrapper != nil {
		plugins = append(plugins, metaconfig.Type)
	}
	for _, e := range a.entries() {
		plugins = append(plugins, e.Type, e.IPAM.Type)
	}
	for _, plugin := range plugins {
		if _, err := invoke.FindInPath(plugin, s.CNIPath); err != nil && plugin != "" && plugin != globalLock {
			return fmt.Errorf("the plugin %q is not installed: name its folder with --cni-path", plugin)
		}
	}
	if a.limitMB > 0 {
		if _, err := memoryCgroupParent(); err != nil {
			return err
		}
	}
	programs := a.programs
	if a.usesOVS() {
		programs = append(slices.Clip(programs), string(node.VSwitchd))
	}
	for _, program := range programs {
		if _, err := node.LookPath(program); err != nil {
			return fmt.Errorf("%s is not installed", program)
		}
	}
	if need, have := a.memoryMB*s.Pods, int(usage.MemoryLeft()/1e6); a.wrapper == nil && need > have*3/4 {
		return fmt.Errorf("it could take %d MB, of %d that are free: use fewer pods", need, have)
	}
	return nil
}
