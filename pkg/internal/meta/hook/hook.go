// Package hook holds a container until its turn. The NRI plugin gives the container a
// createRuntime hook, which is the sluice plugin with a [Job] in its environment. The runtime runs
// that on the node after the image pull and the init containers, and before the probes begin to count.
package hook

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// Variable has the Job as JSON. Its name carries the version of that.
const Variable = "SLUICE_HOOK_V1"

// exitDeleted is the one status with which a hook means to fail its container. A pod that has been
// deleted would otherwise start only to be stopped, and its program would miss the SIGTERM.
const exitDeleted = 75

// A Job is all that a hook needs to know.
type Job struct {
	Pacing       admission.Part
	ContainerID  string
	Class        qos.Class
	QueueTimeout time.Duration
	Log          timinglog.Log
}

// Command returns the hook's command line and environment, given the sluice plugin's path on the node.
// Any other end of a hook fails its container, so where there is a shell, that hides them.
func (j Job) Command(program string) (args, env []string) {
	text, _ := json.Marshal(j) // plain fields always encode
	env = []string{Variable + "=" + string(text)}
	if !startup.HasShell(j.Pacing.Table.RunDir) {
		return []string{program}, env
	}
	return []string{startup.Shell, "-c", fmt.Sprintf(`"$0"; [ $? != %d ]`, exitDeleted), program}, env
}

// Main does a job, and returns the exit status.
func Main(job string, stderr io.Writer) int {
	var j Job
	if json.Unmarshal([]byte(job), &j) != nil || j.Pacing.Table.RunDir == "" {
		return 0
	}
	began, pod := time.Now(), j.Pacing.Pod
	startup.NoteShell(j.Pacing.Table.RunDir)
	held, err := admission.HoldContainer(context.Background(), admission.Request{
		Call:  &cni.Request{Command: timing.Start, ContainerID: j.ContainerID, Pod: cni.Pod{Namespace: pod.Namespace, Name: pod.Name, UID: pod.UID}},
		Class: j.Class, RunDir: j.Pacing.Table.RunDir, Limit: j.QueueTimeout, Pacing: &j.Pacing,
	})
	if held > 0 {
		j.Record(began, held, err)
	}
	if err != nil {
		_, _ = fmt.Fprintln(stderr, "sluice:", err)
		return exitDeleted
	}
	return 0
}

// Record logs a container's wait. deferred is why it was not then started, or nil.
func (j Job) Record(began time.Time, held time.Duration, deferred error) {
	pod, heldMs := j.Pacing.Pod, timinglog.Ms(held)
	r := timing.Record{
		V: timing.Version, Time: began.UTC().Truncate(time.Microsecond), Command: timing.Start,
		ContainerID: j.ContainerID, Container: pod.Container, PodNamespace: pod.Namespace, PodName: pod.Name, PodUID: pod.UID, Class: j.Class.String(),
		QueueMs: heldMs, PaceMs: heldMs, TotalMs: timinglog.Ms(time.Since(began)), Delegates: []timing.Delegate{}, Outcome: timing.OK,
	}
	r.Node, _ = os.Hostname() // the record is of use without it
	if deferred != nil {
		r.Outcome, r.Error = timing.Deferred, deferred.Error()
	}
	_ = j.Log.Append(r) // the ADDs say so if the log cannot be written
}
