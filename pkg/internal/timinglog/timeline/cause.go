package timeline

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
)

// A Cause is what held up some of the slow pods.
type Cause struct {
	Kind     report.Kind `json:"kind"`
	Name     string      `json:"name"`
	Pods     int         `json:"pods"`
	Nodes    []string    `json:"nodes"`    // those with the most of these pods first
	MedianMs float64     `json:"medianMs"` // that it cost them
	Restarts int         `json:"restarts,omitempty"`
	Example  string      `json:"example"` // one of the pods
	Problem  string      `json:"problem,omitempty"`
	Advice   string      `json:"advice"`
}

// longest returns the stage to blame, with the time of all that have its name: the one
// that the pod is stuck in, or else the longest.
func (p *Pod) longest() (worst Stage) {
	sums := map[[2]string]Stage{}
	for i, s := range p.Stages {
		key := [2]string{string(s.Kind), s.Name}
		// A probe fails in every start, until the program serves.
		stuck := p.State == Starting && i == len(p.Stages)-1 && s.Problem != "" && s.Kind != Readiness
		s.Ms, s.CPUWaitMs, s.Problem = s.Ms+sums[key].Ms, s.CPUWaitMs+sums[key].CPUWaitMs, cmp.Or(s.Problem, sums[key].Problem)
		if sums[key] = s; s.Ms >= worst.Ms || stuck {
			worst = s
		}
	}
	return worst
}

// starved ends the name of a cause if the containers that were killed had been waiting for a CPU.
const starved = ", short of CPU"

// restarts returns the way in which the pod's containers ended last, with all the time that restarts cost.
func (p *Pod) restarts() (s Stage) {
	var ranMs, waitedMs, lostMs float64
	for _, stage := range p.Stages {
		if stage.Attempt > 0 {
			s, ranMs, waitedMs = stage, ranMs+stage.Ms, waitedMs+stage.CPUWaitMs
		} else if stage.Kind == Backoff {
			lostMs += stage.Ms
		}
	}
	if s.Ms = ranMs + lostMs; s.Kind == Killed && 3*waitedMs > ranMs {
		s.Name += starved
	}
	return s
}

// blame returns what cost the pod the most: its restarts, its longest stage, or the lack of CPU that made that long.
func (p *Pod) blame() Stage {
	s := p.longest()
	if r := p.restarts(); r.Attempt > 0 && (r.Ms >= s.Ms || p.State == Starting && s.Kind != report.Pace && s.Kind != Image) {
		return r
	}
	cpu := Stage{Kind: CPU, Name: "CPU"}
	for _, s := range p.Stages {
		cpu.Ms += s.CPUWaitMs
	}
	switch {
	// A lack of CPU slows every stage, so it does not explain a delegate that took most of the time.
	case s.Kind == report.Delegate && 2*s.Ms >= p.TotalMs:
	// A pod that is starved even in its turn is on a node that has more to do than a burst.
	case 2*s.CPUWaitMs > s.Ms, s.Kind == report.Pace && cpu.Ms > s.Ms:
		return cpu
	}
	return s
}

// causesOf returns those of the slow pods, which come slowest first. The one that held up the most is first.
func causesOf(slow []Pod) []Cause {
	type key struct {
		kind report.Kind
		name string
	}
	groups := map[key][]*Pod{}
	for i := range slow {
		s := slow[i].blame()
		groups[key{s.Kind, s.Name}] = append(groups[key{s.Kind, s.Name}], &slow[i])
	}
	causes := []Cause{}
	for _, pods := range groups {
		causes = append(causes, causeOf(pods))
	}
	slices.SortFunc(causes, func(a, b Cause) int {
		return cmp.Or(cmp.Compare(b.Pods, a.Pods), cmp.Compare(b.MedianMs, a.MedianMs), cmp.Compare(a.Name, b.Name))
	})
	return causes
}

func causeOf(pods []*Pod) Cause {
	example := pods[max(0, slices.IndexFunc(pods, func(p *Pod) bool { return p.blame().Problem != "" }))]
	stage, onNode := example.blame(), map[string]int{}
	var times []float64
	restarts := 0
	for _, p := range pods {
		restarts += p.Restarts
		if times = append(times, p.blame().Ms); p.Node != "" && stage.Kind != Scheduling {
			onNode[p.Node]++
		}
	}
	c := Cause{
		Kind: stage.Kind, Name: stage.Name, Pods: len(pods), Nodes: slices.AppendSeq([]string{}, maps.Keys(onNode)),
		MedianMs: report.Spread("", "", times, 0).P50Ms, Restarts: restarts, Example: example.ID(), Problem: stage.Problem,
	}
	slices.SortFunc(c.Nodes, func(a, b string) int { return cmp.Or(cmp.Compare(onNode[b], onNode[a]), cmp.Compare(a, b)) })
	if c.Advice = advice(stage, example); stage.Kind == report.Delegate && stage.Problem == "" && example.cpu.Short() {
		c.Advice += fmt.Sprintf(" As the ADD ended the node was short of CPU too, with %v.", example.cpu.Sum())
	}
	return c
}

// sentence says what happened to the cause's pods.
func (c Cause) sentence() string {
	what := map[report.Kind]string{
		Scheduling:      "waiting for the scheduler to find a node",
		Kubelet:         "waiting for the kubelet to pick them up",
		Volumes:         "on volumes, and the rest of what comes before the network",
		report.Lock:     "behind another CNI call for the same sandbox",
		report.Pace:     "waiting for their turn, while Sluice started other pods on a node with no CPU to spare",
		Init:            "running their init containers",
		Killed:          "restarting, because their " + strings.Replace(strings.Replace(c.Name, " kill", " probe killed their containers", 1), starved, " on a node that was short of CPU", 1),
		OutOfMemory:     "restarting, because their containers ran out of memory and were killed",
		Exited:          "restarting, because their containers exited",
		Backoff:         "in the kubelet's back-off",
		report.Queue:    "waiting for one of Sluice's workers",
		report.Delegate: "in the network, in the delegate " + c.Name,
		report.Rollback: "undoing an ADD that failed",
		report.Other:    "in Sluice itself",
		Retry:           "waiting to try again after their network failed",
		Unseen:          "on their " + c.Name + ", which Sluice did not see",
		Sandbox:         "after their ADD, on the " + c.Name,
		Image:           "waiting for an image",
		Containers:      "starting their containers",
		Readiness:       "running, but waiting for their readiness probe",
		CPU:             "waiting for a CPU, on a node that was short of CPU",
	}[c.Kind]
	if c.Name == gates {
		what = "behind their scheduling gates"
	}
	if c.Name == delegates {
		what = "in the network, in an ADD that is still running"
	}
	if c.Restarts > 0 {
		what += " (" + console.Count(c.Restarts, "restart") + ")"
	}
	where := ""
	if len(c.Nodes) > 0 {
		where = " on the node " + c.Nodes[0]
	}
	if len(c.Nodes) > 1 {
		where = " on the nodes " + console.List(c.Nodes, 3)
	}
	if c.Pods == 1 {
		return fmt.Sprintf("The pod %s%s spent %s %s.", c.Example, where, console.Ms(c.MedianMs), strings.NewReplacer(" their ", " its ", " them ", " it ").Replace(what))
	}
	return fmt.Sprintf("%s%s spent a median of %s %s.", console.Count(c.Pods, "pod"), where, console.Ms(c.MedianMs), what)
}

func previousLogs(p *Pod) string {
	return fmt.Sprintf("kubectl -n %s logs %s --previous --all-containers", p.Namespace, p.Name)
}

func advice(s Stage, p *Pod) string {
	describe := fmt.Sprintf("kubectl -n %s describe pod %s", p.Namespace, p.Name)
	switch s.Kind {
	case Scheduling:
		if s.Name == gates {
			return "Look at the controller that lifts them; " + describe + " names each gate."
		}
		return "Add room to the cluster, or change what the pods ask for; " + describe + " has the scheduler's reasons."
	case Kubelet:
		return "See that the node is Ready, and look at its kubelet's log, CPU and kubeAPIQPS."
	case Volumes:
		return "Look for a volume that is slow to attach or mount (" + describe + "), and at the kubelet's CPU."
	case report.Lock:
		return "Look for a hung DEL or a retried ADD with sluicectl status on the node."
	case report.Pace:
		return "That is by design: pods that start in turn serve sooner than pods that share the CPU. To shorten the line, spread the pods over more nodes, or give the node more CPUs."
	case Init:
		return "Look at what those do or wait for; kubectl -n " + p.Namespace + " logs " + p.Name + " --all-containers has their logs."
	case Killed:
		if strings.HasSuffix(s.Name, starved) {
			return "They were starved, and not hung. Have them start in turn: sluicectl status on the node says whether pacing is on, and in full. Or spread them over more nodes, or give them a startupProbe."
		}
		return "Allow the program more time, with a startupProbe, or see why it does not answer: " + previousLogs(p) + "."
	case OutOfMemory:
		return "Raise the container's memory limit, or have the program use less, as with a JVM's -Xmx."
	case Exited, Backoff:
		return "See why with " + previousLogs(p) + "."
	case report.Queue:
		return "Raise workers if it is set, or let the pool size itself; sluicectl status on the node shows what holds them."
	case report.Delegate:
		if s.Name == delegates {
			return "Look at what its plugins wait for; sluicectl status on the node shows each call that is under way."
		}
		var longest string
		for _, step := range slices.Sorted(maps.Keys(p.steps)) {
			if p.steps[step] > p.steps[longest] {
				longest = step
			}
		}
		return report.DelegateAdvice(s.Name, longest)
	case Retry, report.Rollback:
		return "Fix that failure; sluicectl report on the node lists them all by cause."
	case Unseen:
		if s.Name == otherNetworks {
			return "Multus runs those outside Sluice, so look at their plugins and in Multus's log, or wrap them in Sluice too."
		}
		if s.Name == afterPickUp {
			return "The network may be the cause, and so may an image. Only the pods' Events tell those apart, so ask within an hour of a start."
		}
		return "The network may be the cause, and so may the runtime or a lack of CPU. Sluice has no record of these pods: see that sluicectl status on the node is healthy, or install it to tell these apart."
	case Sandbox:
		return "Look in the runtime's log, and at any network that runs outside Sluice, which counts here too."
	case Image:
		return "Check the image's name and pull secret, or put it on the node ahead of time; " + describe + " has each pull."
	case Containers:
		return "Look at any sidecars and postStart hooks, and at " + describe + "."
	case Readiness:
		return "Look at how long the program takes to serve, and at the probe's initialDelaySeconds and periodSeconds."
	case CPU:
		load := ""
		if p.cpu.Short() {
			load = fmt.Sprintf("As the ADD ended it had %v. ", p.cpu.Sum())
		}
		return load + "Spread the pods over more nodes, free CPU there, or reserve more for the kubelet and the runtime."
	}
	return "Look for a node that is short of CPU or memory."
}
