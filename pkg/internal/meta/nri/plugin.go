package nri

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/containerd/nri/pkg/api"

	"github.com/sluice-cni/sluice/pkg/internal/meta/admission"
	"github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/hook"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// How often the plugin looks at the pods that are starting, and otherwise at its config.
const (
	lookWhileStarting = 200 * time.Millisecond
	lookWhileIdle     = time.Second
)

// The runtime's validator may forbid hooks, and then a container with one is never created. So until
// one has run, no more are added once maxMisses have not, for missesCountFor.
const (
	maxMisses      = 2
	missesCountFor = 10 * time.Minute
)

// nodeCriticalScore is the OOM score that the kubelet gives guaranteed pods, and those of the
// priority class system-node-critical.
const nodeCriticalScore = -997

// A plugin is one connection's. It is safe for concurrent use.
type plugin struct {
	Options
	wake chan struct{}

	mu       sync.Mutex
	runtime  string
	blocks   string // what a waiting hook would block
	synced   bool
	program  program
	hookRan  bool
	misses   int
	lastMiss time.Time
	hooked   map[string]bool // the IDs of those that have a hook, until one has run

	announced announcement
	lock      lockfile.File
}

type announcement struct {
	runDir string
	startup.Plugin
}

// Configure subscribes to the events that the plugin has methods for.
func (p *plugin) Configure(_ context.Context, _, name, version string) (api.EventMask, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.runtime, p.blocks, p.hooked = name+" "+version, whyNoHooks(name, version), map[string]bool{}
	return 0, nil
}

// Synchronize is given all that runs on the node, once.
func (p *plugin) Synchronize(_ context.Context, pods []*api.PodSandbox, containers []*api.Container) ([]*api.ContainerUpdate, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.program = findProgram(p.Options, pods, containers)
	p.synced = true
	p.nudge()
	return nil, nil
}

func (p *plugin) nudge() {
	select {
	case p.wake <- struct{}{}:
	default:
	}
}

// noHooks returns why containers cannot wait, or "". It needs the mutex.
func (p *plugin) noHooks() string {
	switch {
	case p.blocks != "":
		return p.blocks
	case p.InPod && (p.PodUID == "" || podcgroup.All() == ""):
		return "the agent lacks POD_UID, or does not see the node's cgroups: apply this release's manifests"
	case !p.program.isThere():
		return fmt.Sprintf("the hook's program, %s, is not in %s", config.Type, p.BinDir)
	case !p.hookRan && p.misses >= maxMisses && time.Since(p.lastMiss) < missesCountFor:
		return "the runtime does not run our hook: see whether its NRI validator rejects hooks, then restart it"
	}
	return ""
}

// noteMiss needs the mutex.
func (p *plugin) noteMiss() { p.misses, p.lastMiss = p.misses+1, time.Now() }

// watch keeps the announcement and the table up to date, until ctx ends.
func (p *plugin) watch(ctx context.Context) {
	defer p.announce(nil)
	for {
		c, next := p.pacing(), lookWhileIdle
		if p.announce(c) && admission.TableOf(c).Look() {
			next = lookWhileStarting
		}
		select {
		case <-ctx.Done():
			return
		case <-p.wake:
		case <-time.After(next):
		}
	}
}

// announce reports whether the plugin is at work.
func (p *plugin) announce(c *config.Config) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	var now announcement
	if c != nil && p.synced {
		now = announcement{c.RunDir, startup.Plugin{Runtime: p.runtime, NoHooks: p.noHooks()}}
	}
	if now != p.announced {
		p.lock.Release()
		if p.announced, p.lock = now, (lockfile.File{}); now.runDir != "" {
			p.Log.Info("pacing containers", "runtime", now.Runtime, "inPart", cmp.Or(now.NoHooks, "no"))
		}
	}
	if now.runDir == "" {
		return false
	}
	if !p.InPod {
		startup.NoteShell(now.runDir)
	}
	// Again each time, since the run folder may have been removed, or another plugin have written there.
	lock, _ := startup.Announce(now.runDir, now.Plugin) // without it, the ADDs are held too
	p.lock.Release()
	p.lock = lock
	return true
}

// jobOf returns false for a container that takes no part in pacing.
func (p *plugin) jobOf(pod *api.PodSandbox, c *api.Container) (hook.Job, podfacts.Facts, bool) {
	settings, cgroup := p.pacing(), podcgroup.Find(pod.GetLinux().GetCgroupParent(), pod.GetUid())
	if settings == nil || cgroup == "" {
		return hook.Job{}, podfacts.Facts{}, false
	}
	facts := podfacts.Node.Read(pod.GetUid())
	nodeCritical := c.GetLinux().GetOomScoreAdj().GetValue() == nodeCriticalScore && qos.FromCgroup(cgroup) != qos.Guaranteed
	class := settings.Class(pod.GetNamespace(), cgroup, facts.Critical || nodeCritical)
	pacing := admission.NewPart(settings, startup.Pod{
		UID: pod.GetUid(), Namespace: pod.GetNamespace(), Name: pod.GetName(), Cgroup: cgroup,
		Container: c.GetName(), CPUs: c.GetLinux().GetResources().GetCpu().GetCpus(),
	}, class, facts.PaceOff || config.PaceOff(pod.GetAnnotations()))
	return hook.Job{Pacing: *pacing, ContainerID: c.GetId(), Class: class, QueueTimeout: settings.QueueTimeout, Log: settings.Log()}, facts, true
}

// decided is the annotation by which a second plugin of ours, such as the agent's beside sluice-nri, leaves a container alone.
const decided = "sluice-cni.github.io/paced"

// What the kubelet and the Job controller put on a container and a pod.
const (
	restartCount = "io.kubernetes.container.restartCount"
	jobName      = "batch.kubernetes.io/job-name"
)

// CreateContainer returns an error to refuse the container.
func (p *plugin) CreateContainer(_ context.Context, pod *api.PodSandbox, c *api.Container) (*api.ContainerAdjustment, []*api.ContainerUpdate, error) {
	began := time.Now()
	job, facts, paced := p.jobOf(pod, c)
	if !paced || c.GetAnnotations()[decided] == c.GetId() {
		return nil, nil, nil
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	defer p.nudge()
	creation := startup.Creation{Pod: job.Pacing.Pod, Class: job.Class.String(), Exempt: job.Pacing.Exempt, Restart: cmp.Or(c.GetAnnotations()[restartCount], "0") != "0"}
	// A start that is cut short, as by a restart of the kubelet, fails its container. For a pod that runs once, that is final.
	runsOnce := facts.RunsOnce || !facts.Known && pod.GetLabels()[jobName] != ""
	if p.noHooks() == "" && !runsOnce && slices.Contains(runcHandlers, pod.GetRuntimeHandler()) {
		creation.MaxHold = startup.MaxHold(job.QueueTimeout)
	}
	answer := job.Pacing.Table.Create(creation)
	if answer.Again {
		p.noteMiss()
	}
	if answer.Refuse {
		err := fmt.Errorf(startup.NothingWrong+"Sluice has %s to start first, so that none is starved of CPU, and the kubelet will try again",
			console.Count(answer.Ahead, "pod"))
		go job.Record(began, 0, err)
		return nil, nil, err
	}
	adjust := &api.ContainerAdjustment{}
	if adjust.AddAnnotation(decided, c.GetId()); answer.Hook {
		args, env := job.Command(p.program.onNode)
		adjust.AddHooks(&api.Hooks{CreateRuntime: []*api.Hook{{Path: args[0], Args: args, Env: env}}})
		if !p.hookRan {
			p.hooked[c.GetId()] = true
		}
	}
	return adjust, nil, nil
}

// PostCreateContainer never returns an error.
func (p *plugin) PostCreateContainer(_ context.Context, pod *api.PodSandbox, _ *api.Container) error {
	if settings := p.pacing(); settings != nil {
		admission.TableOf(settings).Created(pod.GetUid())
	}
	return nil
}

// PostStartContainer never returns an error.
func (p *plugin) PostStartContainer(_ context.Context, pod *api.PodSandbox, c *api.Container) error {
	settings := p.pacing()
	if settings == nil {
		return nil
	}
	missed := admission.TableOf(settings).Started(pod.GetUid(), c.GetName())
	p.mu.Lock()
	defer p.mu.Unlock()
	if missed {
		p.noteMiss()
	} else if p.hooked[c.GetId()] {
		p.hookRan, p.hooked = true, nil
	}
	return nil
}
