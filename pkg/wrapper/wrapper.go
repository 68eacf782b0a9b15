// Package wrapper is the sluice meta-plugin.
package wrapper

import (
	"cmp"
	"context"
	"io"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/meta/chain"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/hook"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/meta/reload"
	"github.com/sluice-cni/sluice/pkg/internal/meta/sizing"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/verbs"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/sysmon"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/unfinished"
)

// Main serves one CNI call, or runs as a container's hook, given a process's environment
// and streams. It returns its exit status. The process should then exit.
func Main(env []string, stdin io.Reader, stdout, stderr io.Writer) int {
	sysmon.Throttle()
	if job := cni.Env(env).Get(hook.Variable); job != "" {
		return hook.Main(job, stderr)
	}
	reached := time.Now()
	req, readErr := cni.Read(env, stdin)
	c := call{start: time.Now()} // only now, since a busy runtime is slow to send the config
	if cni.Introduce(req, metaconfig.Type, stdout, stderr) {
		return 0
	}
	config, configErr := readConfig(req)
	var diagnostics heldOutput
	defer diagnostics.flush(stderr)
	c.Chain = chain.Chain{Request: req, Config: config, Caller: invoke.Caller{Stderr: &diagnostics}}

	var result []byte
	err := cmp.Or(readErr, configErr, c.refuse())
	if err == nil {
		result, err = c.serve(context.Background(), reached)
	}
	c.record(err, &diagnostics)
	return cni.Reply(req, stdout, result, err)
}

// readConfig is lenient for DEL and GC, since pods must stay deletable after a bad edit.
func readConfig(req *cni.Request) (*metaconfig.Config, error) {
	if req.Command == cni.Del || req.Command == cni.GC {
		return metaconfig.ForDel(req.Config)
	}
	return metaconfig.FromObject(req.Config)
}

type call struct {
	chain.Chain
	start   time.Time
	cgroup  string // the pod's, if it was found
	facts   podfacts.Facts
	waits   admission.Waits
	workers int
	note    *unfinished.Note
	// former is the DELs of networks that may have added the pod, before this one took their place.
	former []formerDel

	ovsSteps steps
}

func (c *call) builtins(reached time.Time) map[string]chain.Builtin {
	ovs := verbs.Delegate{
		Began: verbs.CallBegan(c.Request, reached),
		Step: func(command, name string, took time.Duration) {
			if command == c.Request.Command { // and not the DEL of a rollback
				c.ovsSteps.add(name, took)
			}
		},
		Chained: func(capability string) bool {
			return slices.ContainsFunc(c.Config.Delegates, func(d metaconfig.Delegate) bool { return d.Type != ovsconfig.Type && d.Capabilities[capability] })
		},
	}
	return map[string]chain.Builtin{ovsconfig.Type: {Serve: ovs.Serve, CheckLater: verbs.CheckLater}}
}

// refuse returns the reason why a well-formed call must not go on.
func (c *call) refuse() error {
	if c.Request.Env.Get(process.MarkerVariable) != "" {
		return cni.BadKey("delegates", "of an outer sluice lead to this one, which would wait for that one's lock: wrap the chain only once")
	}
	// Pods that were added before the mistake must stay deletable.
	if c.Request.Command == cni.Add || c.Request.Command == cni.Status {
		return c.Config.CheckCapabilities()
	}
	return nil
}

func (c *call) run(ctx context.Context) ([]byte, error) {
	if !c.inSandbox() {
		return c.Run(ctx)
	}
	netns, release, err := c.Request.HoldNetNS()
	defer release()
	if err != nil {
		return nil, err
	}
	c.cgroup = podcgroup.Find(c.Config.CgroupPath(), c.Request.Pod.UID)
	c.facts = podfacts.Node.Read(c.Request.Pod.UID)
	c.note = unfinished.Begin(c.Config.RunDir, c.describe())
	request := c.admissionRequest(netns)
	if c.Config.AutoWorkers {
		request.Sizer = sizing.Open(c.Config.RunDir, c.workKey())
		defer request.Sizer.Close()
		request.InProcess = c.Request.Command == cni.Add && c.AddsInProcess()
	}
	pass, err := admission.Enter(ctx, request)
	defer pass.Leave()
	c.waits, c.workers = pass.Waits, pass.Workers
	if err != nil {
		return nil, err
	}
	c.Caller.Track, c.Begins = pass.Track, c.note.Delegate
	began := time.Now()
	result, err := c.Run(ctx)
	c.deleteFromFormer(ctx)
	if request.Sizer != nil {
		request.Sizer.Learn(time.Since(began), err == nil)
	}
	if err == nil {
		pass.Succeeded()
	}
	return result, err
}

func (c *call) admissionRequest(netns string) admission.Request {
	r := admission.Request{
		Call: c.Request, NetNS: netns, Class: c.class(),
		RunDir: c.Config.RunDir, Limit: c.waitLimit(), Workers: c.Config.Workers, Reached: c.noteState,
	}
	if c.Config.Pace && c.cgroup != "" {
		r.Pacing = c.pacing()
	}
	return r
}

func (c *call) pacing() *admission.Part {
	pod := c.Request.Pod
	p := admission.NewPart(c.Config, startup.Pod{
		UID: cmp.Or(pod.UID, c.cgroup), Namespace: pod.Namespace, Name: pod.Name, Cgroup: c.cgroup, CPUs: podcgroup.SharedCPUs(),
	}, c.class(), c.facts.PaceOff || metaconfig.PaceOff(c.Config.Annotations()))
	p.Folders = reload.Folders{Config: c.Config.ConfDirs(), Plugins: c.Request.Path}
	return p
}

func (c *call) class() qos.Class {
	return c.Config.Class(c.Request.Pod.Namespace, cmp.Or(c.cgroup, c.Config.CgroupPath()), c.facts.Critical)
}

// workKey is the same for calls that run the same verb of the same delegates.
func (c *call) workKey() uint64 {
	work := []string{c.Request.Command}
	for _, d := range c.Config.Delegates {
		work = append(work, string(d.JSON))
	}
	return digest.Of(work...)
}

func (c *call) inSandbox() bool {
	return c.Request.Command == cni.Add || c.Request.Command == cni.Del || c.Request.Command == cni.Check
}

// waitLimit lets a DEL or CHECK outlast an ADD that runs, and rolls back, for
// as long as it may.
func (c *call) waitLimit() time.Duration {
	if c.Request.Command == cni.Add {
		return c.Config.QueueTimeout
	}
	return time.Minute + time.Duration(len(c.Config.Delegates))*(c.Config.DelegateTimeout+c.Config.DeleteTimeout)
}
