// Package metrics defines the agent's Prometheus metrics. No label grows with
// the number of pods.
package metrics

import (
	"cmp"
	"net/http"
	"slices"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/sys/version"
	"github.com/sluice-cni/sluice/pkg/timing"
)

var (
	commands = []string{"ADD", "DEL", "CHECK", "GC"}
	outcomes = []string{string(timing.OK), string(timing.Error), string(timing.Timeout)}
	classes  = []string{"critical", "guaranteed", "burstable", "besteffort"}

	// From an uncontended lock to past the longest default time limit.
	buckets = []float64{.001, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10, 30, 60, 120}
)

// Metrics are one agent's. They are safe for concurrent use.
type Metrics struct {
	registry                     *prometheus.Registry
	deferred, denied             *prometheus.CounterVec
	calls, repairs, events       *prometheus.CounterVec
	lock, queue, delegate, total *prometheus.HistogramVec
	pace, start, policy          *prometheus.HistogramVec
	damaged                      prometheus.Counter
}

// New returns metrics whose gauges come from calling state at each scrape.
// eventResults are the values that [Metrics.Event] will be given.
func New(state func() State, eventResults ...string) *Metrics {
	m := &Metrics{registry: prometheus.NewRegistry()}
	add := promauto.With(m.registry)
	counter := func(name, help string, labels ...string) *prometheus.CounterVec {
		return add.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, labels)
	}
	histogram := func(name, help string, labels ...string) *prometheus.HistogramVec {
		return add.NewHistogramVec(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets}, labels)
	}
	m.calls = counter("sluice_calls_total", "CNI calls that have ended.", "command", "outcome")
	m.total = histogram("sluice_call_duration_seconds", "Whole time of a CNI call.", "command")
	m.lock = histogram("sluice_lock_wait_seconds", "Time that a call waited for another call in its sandbox.", "command")
	m.queue = histogram("sluice_queue_wait_seconds", "Time that a call waited for a worker, apart from pacing.", "command", "class")
	m.pace = histogram("sluice_pace_wait_seconds", "Time that an ADD was held while other pods started.", "class")
	m.start = histogram("sluice_container_wait_seconds", "Time that a container which was held waited for its turn.", "class")
	m.deferred = counter("sluice_deferred_total", "Times that pacing sent a pod back to the kubelet, which is no failure.", "command")
	m.delegate = histogram("sluice_delegate_duration_seconds", "Time that one plugin of the chain took.", "command", "delegate")
	m.policy = histogram("sluice_policy_apply_duration_seconds", "Time from when the agent saw a change to a policy, pod or namespace until it was in force.")
	m.denied = counter("sluice_denied_packets_total", "Packets in the log of denied connections, by the namespace whose rules decided.", "pod_namespace", "reason", "mode")
	m.repairs = counter("sluice_repairs_total", "Times that the agent restored the Open vSwitch network, or tried to.", "outcome")
	m.events = counter("sluice_events_total", "Kubernetes Events for slow or failed pods and for policies, by what became of them.", "result")
	m.damaged = counter("sluice_log_damaged_lines_total", "Lines of the timing log that were no record.").WithLabelValues()
	add.NewGauge(prometheus.GaugeOpts{
		Name: "sluice_build_info", Help: "Always 1; the label is the agent's version.",
		ConstLabels: prometheus.Labels{"version": version.String()},
	}).Set(1)
	m.registry.MustRegister(gauges(state))

	// rate() cannot see the step from no series to 1, which would hide a first failure.
	for _, command := range commands {
		for _, outcome := range outcomes {
			m.calls.WithLabelValues(command, outcome)
		}
	}
	m.Denied("", droplog.LeftOut, false, 0)
	m.total.WithLabelValues("ADD")
	m.lock.WithLabelValues("ADD")
	for _, class := range classes {
		m.queue.WithLabelValues("ADD", class)
		m.pace.WithLabelValues(class)
		m.start.WithLabelValues(class)
	}
	m.deferred.WithLabelValues("ADD")
	m.deferred.WithLabelValues(timing.Start)
	m.repairs.WithLabelValues(string(timing.OK))
	m.repairs.WithLabelValues(string(timing.Error))
	for _, result := range eventResults {
		m.events.WithLabelValues(result)
	}
	return m
}

// Handler serves the metrics.
func (m *Metrics) Handler() http.Handler {
	return promhttp.HandlerFor(m.registry, promhttp.HandlerOpts{MaxRequestsInFlight: 8})
}

// Observe counts one call.
func (m *Metrics) Observe(r timing.Record) {
	// Neither is among the calls, so that an alert on those that are not ok sees only failures.
	if r.Outcome == timing.Deferred {
		m.deferred.WithLabelValues(known([]string{"ADD", timing.Start}, r.Command)).Inc()
		return
	}
	if r.Command == timing.Start {
		m.start.WithLabelValues(known(classes, r.Class)).Observe(seconds(r.PaceMs))
		return
	}
	command := known(commands, r.Command)
	m.calls.WithLabelValues(command, known(outcomes, string(r.Outcome))).Inc()
	m.total.WithLabelValues(command).Observe(seconds(r.TotalMs))
	if command != "GC" { // it takes no lock or worker
		m.lock.WithLabelValues(command).Observe(seconds(r.LockMs))
		m.queue.WithLabelValues(command, known(classes, r.Class)).Observe(seconds(r.WorkerWaitMs()))
	}
	if command == "ADD" {
		m.pace.WithLabelValues(known(classes, r.Class)).Observe(seconds(r.PaceMs))
	}
	for _, d := range r.Delegates {
		m.delegate.WithLabelValues(command, d.Type).Observe(seconds(d.Ms))
	}
}

// Damaged counts a line of the timing log that was no record.
func (m *Metrics) Damaged() { m.damaged.Inc() }

// Repair counts a repair, which failed if err is not nil.
func (m *Metrics) Repair(err error) {
	outcome := timing.OK
	if err != nil {
		outcome = timing.Error
	}
	m.repairs.WithLabelValues(string(outcome)).Inc()
}

// PolicyInForce takes in how long a change of policies took.
func (m *Metrics) PolicyInForce(took time.Duration) {
	m.policy.WithLabelValues().Observe(took.Seconds())
}

// Denied takes in a record of the log of denied connections.
func (m *Metrics) Denied(namespace, reason string, audit bool, packets uint64) {
	mode := "enforce"
	if audit {
		mode = "audit"
	}
	m.denied.WithLabelValues(cmp.Or(namespace, "-"), reason, mode).Add(float64(packets))
}

// Event counts what became of a Kubernetes Event.
func (m *Metrics) Event(result string) { m.events.WithLabelValues(result).Inc() }

func seconds(ms float64) float64 { return max(ms, 0) / 1000 }

func known(values []string, value string) string {
	if slices.Contains(values, value) {
		return value
	}
	return "other"
}
