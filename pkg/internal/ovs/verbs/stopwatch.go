package verbs

import "time"

// The steps of an ADD or DEL, as the timing log names them.
const (
	stepPrepare      = "prepare"
	stepAddress      = "address"
	stepBatch        = "batch"
	stepConntrack    = "conntrack"
	stepVeth         = "veth"
	stepSwitch       = "switch"
	stepRevalidation = "revalidation"
	stepRepair       = "repair"
	stepUndo         = "undo"
)

// A stopwatch divides a call's time among its steps. The zero stopwatch does nothing.
type stopwatch struct {
	report func(name string, took time.Duration)
	step   string
	since  time.Time
}

// begin ends the present step, and starts another.
func (w *stopwatch) begin(step string) {
	if w.report != nil {
		w.stop()
		w.step, w.since = step, time.Now()
	}
}

func (w *stopwatch) stop() {
	if w.step != "" {
		w.report(w.step, time.Since(w.since))
	}
}
