package metrics

import "github.com/prometheus/client_golang/prometheus"

// Differences counts, by kind, how the node has differed from its description. It is safe for concurrent use.
type Differences struct {
	repaired *prometheus.CounterVec
	left     *prometheus.GaugeVec
}

// NewDifferences adds the two metrics. They have no series until the first report.
func (m *Metrics) NewDifferences() Differences {
	d := Differences{
		repaired: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "sluice_ovs_repaired_differences_total", Help: "Flows, ports, routes and so on that the agent found missing, altered or stray, and put right.",
		}, []string{"kind"}),
		left: prometheus.NewGaugeVec(prometheus.GaugeOpts{
			Name: "sluice_ovs_differences", Help: "Flows, ports, routes and so on that still differed after the agent's last repair.",
		}, []string{"kind"}),
	}
	m.registry.MustRegister(d.repaired, d.left)
	return d
}

// Report takes in the outcome of one inspection.
func (d Differences) Report(repaired, left map[string]int) {
	for kind, n := range repaired {
		d.repaired.WithLabelValues(kind).Add(float64(n))
	}
	for kind, n := range left {
		d.left.WithLabelValues(kind).Set(float64(n))
	}
}

// Forget is for when the agent no longer looks.
func (d Differences) Forget() { d.left.Reset() }
