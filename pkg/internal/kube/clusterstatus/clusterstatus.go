// Package clusterstatus says whether Sluice is healthy on every node, by running "sluicectl status" in the agents' pods.
package clusterstatus

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/install/status"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
)

// Version is the version of a [Cluster]'s JSON. Keys may be added within one.
const Version = 1

// A Cluster is all nodes at one moment.
type Cluster struct {
	V       int       `json:"v"`
	Time    time.Time `json:"time"`
	Healthy bool      `json:"healthy"` // every node is healthy or left out
	Nodes   []Node    `json:"nodes"`
}

// A State sums up a node.
type State string

// The states of a node.
const (
	Healthy   State = "healthy"
	Unhealthy State = "unhealthy"
	Unknown   State = "unknown"  // its agent could not be asked
	LeftOut   State = "left out" // no DaemonSet wants an agent there
)

// A Node has a Cause unless it is healthy.
type Node struct {
	Name   string         `json:"name"`
	State  State          `json:"state"`
	Cause  string         `json:"cause,omitempty"`
	Status *status.Status `json:"status,omitempty"` // as "sluicectl status --json" prints it there
}

// Take asks with the caller's own rights.
func Take(ctx context.Context, s *kube.Session) (*Cluster, error) {
	agents, wanted, err := findAgents(ctx, s)
	if err != nil {
		return nil, err
	}
	silent := map[string]bool{} // for every node, whether its kubelet has stopped reporting
	err = kube.List(ctx, s, kube.Query{Resource: "nodes"}, func(page *corev1.NodeList) {
		for _, n := range page.Items {
			silent[n.Name] = slices.ContainsFunc(n.Status.Conditions, func(c corev1.NodeCondition) bool {
				return c.Type == corev1.NodeReady && c.Status == corev1.ConditionUnknown
			})
		}
	})
	if err != nil {
		return nil, s.Explain("listing the nodes", err)
	}
	listing, cancel := context.WithTimeout(ctx, s.Patience())
	defer cancel()
	switches, err := s.PodsByNode(listing, kube.SwitchLabel, "")
	if err != nil {
		return nil, s.Explain("listing the switches", err)
	}
	names := slices.Sorted(maps.Keys(silent))
	c := &Cluster{V: Version, Nodes: make([]Node, len(names))}
	var asking errgroup.Group
	asking.SetLimit(kube.NodesAtOnce)
	for i, name := range names {
		asking.Go(func() error {
			switch agent := agents[name]; {
			case agent == nil && len(agents) < wanted:
				c.Nodes[i] = Node{State: Unknown, Cause: fmt.Sprintf("it has no agent, and the DaemonSet lacks some that it wants: see kubectl -n %s describe daemonset", s.AgentNamespace())}
			case agent == nil:
				c.Nodes[i] = Node{State: LeftOut, Cause: "the DaemonSet does not select it"}
			case silent[name]:
				c.Nodes[i] = Node{State: Unknown, Cause: "its kubelet has stopped reporting: see whether the node is up"}
			default:
				c.Nodes[i] = noteSwitch(ask(ctx, s, agent), switches[name])
			}
			c.Nodes[i].Name = name
			return ctx.Err()
		})
	}
	err = asking.Wait()
	c.Time, c.Healthy = s.Now().UTC(), c.count(Unhealthy)+c.count(Unknown) == 0
	return c, err
}

func (c *Cluster) count(state State) (n int) {
	for _, node := range c.Nodes {
		if node.State == state {
			n++
		}
	}
	return n
}

// findAgents returns the agents' pods by node, whether they run or not, and the number of nodes that should have one.
func findAgents(ctx context.Context, s *kube.Session) (agents map[string]*corev1.Pod, wanted int, err error) {
	ctx, cancel := context.WithTimeout(ctx, s.Patience())
	defer cancel()
	var sets appsv1.DaemonSetList
	if err := s.Apps.Get().Namespace(s.AgentNamespace()).Resource("daemonsets").Param("labelSelector", kube.AgentLabel).Do(ctx).Into(&sets); err != nil {
		return nil, 0, s.Explain("listing the DaemonSets", err)
	}
	for _, set := range sets.Items {
		wanted += int(set.Status.DesiredNumberScheduled)
	}
	if agents, err = s.PodsByNode(ctx, kube.AgentLabel, ""); err != nil {
		return nil, 0, s.Explain("listing the agents", err)
	}
	delete(agents, "") // one that the scheduler has not placed
	if len(agents)+wanted == 0 {
		return nil, 0, fmt.Errorf("no node has a sluice-agent in the namespace %s at %s: install it, or pass --agent-namespace", s.AgentNamespace(), s.Cluster)
	}
	return agents, wanted, nil
}

func ask(ctx context.Context, s *kube.Session, agent *corev1.Pod) Node {
	if why := whyNotRunning(agent); why != "" {
		return Node{State: Unhealthy, Cause: fmt.Sprintf("its agent does not run (%s): see kubectl -n %s describe pod %s", why, agent.Namespace, agent.Name)}
	}
	var own status.Status
	answer, err := s.Fetch(ctx, agent.Name, "status", "--json") // which fails, and still answers, on an unhealthy node
	if answer == nil || json.Unmarshal(answer.Text.Bytes(), &own) != nil || own.V != status.Version {
		return Node{State: Unknown, Cause: cmp.Or(err, errors.New("its answer was cut short, or is from a later release: ask again")).Error()}
	}
	if own.Healthy {
		return Node{State: Healthy, Status: &own}
	}
	return Node{State: Unhealthy, Cause: first(&own, status.Failed), Status: &own}
}

// noteSwitch adds what may be the deeper cause, if a node is unhealthy and its switch's pod does not run.
func noteSwitch(n Node, pod *corev1.Pod) Node {
	if pod == nil || n.State != Unhealthy || n.Status == nil {
		return n
	}
	if why := whyNotRunning(pod); why != "" {
		n.Cause += fmt.Sprintf("; its switch's pod does not run (%s): see kubectl -n %s describe pod %s", why, pod.Namespace, pod.Name)
	}
	return n
}

func whyNotRunning(pod *corev1.Pod) string {
	for _, c := range pod.Status.ContainerStatuses {
		if c.State.Running != nil {
			continue
		}
		// The kubelet keeps the end of its log, whose last line says why it has stopped.
		if ended := cmp.Or(c.State.Terminated, c.LastTerminationState.Terminated); ended != nil {
			said := strings.TrimSpace(ended.Message)
			if ended.Reason != "Error" || said == "" {
				return ended.Reason // such as OOMKilled
			}
			return said[strings.LastIndex(said, "\n")+1:]
		} else if waiting := c.State.Waiting; waiting != nil {
			return strings.TrimSuffix(waiting.Reason+": "+waiting.Message, ": ")
		}
	}
	if pod.Status.Phase != corev1.PodRunning {
		return string(pod.Status.Phase)
	}
	return ""
}

// first returns the first check in a state, and says how many more are.
func first(s *status.Status, state status.State) string {
	checks := slices.DeleteFunc(slices.Clone(s.Checks), func(c status.Check) bool { return c.State != state })
	if len(checks) == 0 {
		return ""
	}
	text := checks[0].Name + ": " + checks[0].Detail
	if len(checks) > 1 {
		text += fmt.Sprintf(" (and %d more)", len(checks)-1)
	}
	return text
}
