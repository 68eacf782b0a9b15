package metrics

import (
	"github.com/prometheus/client_golang/prometheus"

	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// A State is the node as it is now. A part that is nil, because the node has no
// such thing or it could not be read, has no series: a zero would be a claim.
type State struct {
	InForce    bool
	BackingOff bool
	Pool       *Pool
	OVS        *OVS
}

// A Pool is the meta-plugin's workers and the calls under way.
type Pool struct {
	Workers int
	Calls   []admission.Call
	Paced   bool
	Hooks   bool // containers can wait
}

// OVS is the Open vSwitch network.
type OVS struct {
	Healthy bool
	Subnets []model.Usage
	Peers   int
	Drops   map[string]uint64 // by reason
}

func desc(name, help string, labels ...string) *prometheus.Desc {
	return prometheus.NewDesc(name, help, labels, nil)
}

var (
	inForce    = desc("sluice_config_in_force", "1 if the config that the runtime uses runs Sluice.")
	backingOff = desc("sluice_install_backing_off", "1 while the agent leaves its config out because another program keeps removing it.")
	workers    = desc("sluice_workers", "Workers that the pool for ADDs has now.")
	queueDepth = desc("sluice_queue_depth", "ADDs that are waiting for a worker.", "class")
	inFlight   = desc("sluice_calls_in_flight", "CNI calls under way.", "command", "state")
	held       = desc("sluice_containers_held", "Containers that are waiting for their turn to start.")
	hooks      = desc("sluice_containers_can_wait", "1 if the runtime lets containers wait for their turn, and 0 if it is paced only in part.")
	healthy    = desc("sluice_ovs_healthy", "1 if the agent's last look at the Open vSwitch network found it whole, or made it so.")
	free       = desc("sluice_subnet_free_addresses", "Pod addresses that are free.", "subnet")
	capacity   = desc("sluice_subnet_addresses", "Pod addresses, free or not.", "subnet")
	peers      = desc("sluice_peers", "Other nodes that were learnt from Kubernetes.")
	drops      = desc("sluice_dropped_packets_total", "Packets that the Open vSwitch network has dropped.", "reason")
)

type gauges func() State

func (gauges) Describe(out chan<- *prometheus.Desc) {
	for _, d := range []*prometheus.Desc{inForce, backingOff, workers, queueDepth, inFlight, held, hooks, healthy, free, capacity, peers, drops} {
		out <- d
	}
}

func (g gauges) Collect(out chan<- prometheus.Metric) {
	put := func(d *prometheus.Desc, value int, labels ...string) {
		out <- prometheus.MustNewConstMetric(d, prometheus.GaugeValue, float64(value), labels...)
	}
	flag := map[bool]int{true: 1}
	s := g()
	put(inForce, flag[s.InForce])
	put(backingOff, flag[s.BackingOff])
	if s.Pool != nil {
		put(workers, s.Pool.Workers)
		queued, calls := map[string]int{}, map[[2]string]int{}
		for _, c := range s.Pool.Calls {
			calls[[2]string{c.Command, c.State}]++
			if c.Command == "ADD" && c.State == admission.Queued {
				queued[c.Class]++
			}
		}
		if put(held, calls[[2]string{timing.Start, admission.Pacing}]); s.Pool.Paced {
			put(hooks, flag[s.Pool.Hooks])
		}
		for _, class := range classes {
			put(queueDepth, queued[class], class)
		}
		for _, command := range []string{"ADD", "DEL", "CHECK"} {
			for _, state := range []string{admission.Locking, admission.Pacing, admission.Queued, admission.Running} {
				put(inFlight, calls[[2]string{command, state}], command, state)
			}
		}
	}
	if s.OVS != nil {
		put(healthy, flag[s.OVS.Healthy])
		put(peers, s.OVS.Peers)
		for reason, n := range s.OVS.Drops {
			out <- prometheus.MustNewConstMetric(drops, prometheus.CounterValue, float64(n), reason)
		}
		for _, u := range s.OVS.Subnets {
			put(free, u.Size-u.Used, u.Subnet.String())
			put(capacity, u.Size, u.Subnet.String())
		}
	}
}
