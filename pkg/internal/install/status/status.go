// Package status looks at a node and says whether Sluice is healthy there. It
// takes no lock and writes nothing, so it never disturbs a call.
package status

import (
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// Version is the version of a [Status]'s JSON. Keys may be added within one.
const Version = 1

// Options say where to look.
type Options struct {
	ConfDir string
	BinDir  string // may list several folders, as CNI_PATH does
	// SourceDir holds the plugins that an install would copy, if any.
	SourceDir string
}

// A Status is a node at one moment.
type Status struct {
	V           int         `json:"v"`
	Time        time.Time   `json:"time"`
	Healthy     bool        `json:"healthy"` // no check failed
	Network     string      `json:"network,omitempty"`
	Config      string      `json:"config,omitempty"`
	Checks      []Check     `json:"checks"`
	Subnets     []Subnet    `json:"subnets"`
	Encryption  *Encryption `json:"encryption,omitempty"`
	Workers     int         `json:"workers,omitempty"`     // that the pool has now
	AutoWorkers bool        `json:"autoWorkers,omitempty"` // the pool sizes itself
	MaxStarting int         `json:"maxStarting,omitempty"` // absent if pacing is off
	Running     int         `json:"running"`
	Waiting     int         `json:"waiting"`
	Pacing      int         `json:"pacing"` // those of the waiting calls that are held while other pods start
	Calls       []Call      `json:"calls"`  // the running ones first, then the oldest
}

// A State is how a check came out.
type State string

// The states of a check.
const (
	OK      State = "ok"
	Warning State = "warning"
	Failed  State = "failed"
)

// A Check is one finding. The detail of one that is not OK says what to do.
type Check struct {
	Name   string `json:"name"` // such as config, plugins, ovs or queue
	State  State  `json:"state"`
	Detail string `json:"detail"`
}

// A Subnet says how many of a subnet's addresses pods have.
type Subnet struct {
	Subnet netip.Prefix `json:"subnet"`
	Used   int          `json:"used"`
	Size   int          `json:"size"`
}

// A Call is an ADD, DEL or CHECK that is under way, or the START of a container that is held.
type Call struct {
	Command      string `json:"command"`
	State        string `json:"state"` // locking, pacing, queued or running
	Class        string `json:"class"`
	PodNamespace string `json:"podNamespace,omitempty"`
	PodName      string `json:"podName,omitempty"`
	ContainerID  string `json:"containerID"`
	Container    string `json:"container,omitempty"` // the name of one that is held
	StateMs      int64  `json:"stateMs"`             // how long it has been in that state
	TotalMs      int64  `json:"totalMs"`
}

// Take looks at the node. Whatever it cannot find out is a failed check.
func Take(ctx context.Context, o Options) *Status {
	s := &Status{V: Version, Subnets: []Subnet{}, Calls: []Call{}}
	runDir := metaconfig.DefaultRunDir
	if list := s.checkConfig(o); list != nil {
		s.checkPlugins(list, o)
		s.checkOVS(ctx, list, o.BinDir)
		if config, _ := list.Wrapper(); config != nil { // checkConfig has reported any error
			runDir, s.Workers, s.AutoWorkers = config.RunDir, config.Workers, config.AutoWorkers
			if config.Pace {
				s.checkPacing(config)
			}
		}
	}
	s.checkAgent(ctx)
	s.checkQueue(runDir)
	s.Healthy = !s.failed()
	return s
}

func (s *Status) failed() bool {
	return slices.ContainsFunc(s.Checks, func(c Check) bool { return c.State == Failed })
}

func (s *Status) addf(name string, state State, format string, args ...any) {
	s.Checks = append(s.Checks, Check{name, state, fmt.Sprintf(format, args...)})
}

func (s *Status) checkQueue(runDir string) {
	calls, err := admission.Calls(runDir)
	s.Time = time.Now().UTC()
	if err != nil {
		s.addf("queue", Failed, "%s", explain(err))
		return
	}
	for _, c := range calls {
		call := Call{
			Command: c.Command, State: c.State, Class: c.Class, PodNamespace: c.PodNamespace, PodName: c.PodName, ContainerID: c.ContainerID, Container: c.Container,
			StateMs: max(0, s.Time.Sub(c.Since).Milliseconds()), TotalMs: max(0, s.Time.Sub(c.Started).Milliseconds()),
		}
		if c.State == admission.Running {
			s.Calls = slices.Insert(s.Calls, s.Running, call)
			s.Running++
		} else {
			s.Calls = append(s.Calls, call)
			s.Waiting++
		}
		if c.State == admission.Pacing {
			s.Pacing++
		}
	}
	if s.AutoWorkers {
		s.Workers = admission.PoolSize(calls, s.Workers)
	}
	switch {
	case s.Workers > 0:
		s.addf("queue", OK, "%d running, %d waiting; %s", s.Running, s.Waiting, s.describeLimits())
	case len(calls) > 0: // such as CRI-O's DELs after an uninstall
		s.addf("queue", OK, "%d running, %d waiting", s.Running, s.Waiting)
	}
}

func (s *Status) describeLimits() string {
	text := fmt.Sprint("workers: ", s.Workers)
	if s.AutoWorkers {
		text += " now"
	}
	if s.MaxStarting == 0 {
		return text + "; pacing is off"
	}
	return fmt.Sprintf("%s; pacing holds %d, and starts %d at a time", text, s.Pacing, s.MaxStarting)
}
