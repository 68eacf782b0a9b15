package density

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/util/rand"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// A Plan is what a test creates.
type Plan struct {
	Node      string   `json:"node"`
	Pods      int      `json:"pods"`
	Image     string   `json:"image"`
	Args      []string `json:"args,omitempty"`
	File      string   `json:"file,omitempty"` // the manifest's name; Image is then its first container's
	Namespace string   `json:"namespace"`

	manifest    *Manifest
	tolerations []corev1.Toleration
}

// A candidate is what the choice of a node goes by.
type candidate struct {
	name   string
	unfit  string // why it takes no pods, if it does not
	taints []corev1.Taint
	room   int
	pause  string // the sandbox's image, if it is among those that the node reports
}

func candidateOf(n *corev1.Node) candidate {
	c := candidate{name: n.Name, room: int(n.Status.Allocatable.Pods().Value())}
	c.taints = slices.DeleteFunc(slices.Clone(n.Spec.Taints), func(t corev1.Taint) bool { return t.Effect == corev1.TaintEffectPreferNoSchedule })
	switch ready := func(c corev1.NodeCondition) bool {
		return c.Type == corev1.NodeReady && c.Status == corev1.ConditionTrue
	}; {
	case !slices.ContainsFunc(n.Status.Conditions, ready):
		c.unfit = "is not Ready"
	case n.Spec.Unschedulable:
		c.unfit = "is cordoned"
	case n.Labels[corev1.LabelOSStable] == "windows":
		c.unfit = "runs Windows"
	}
	for _, image := range n.Status.Images {
		for _, name := range image.Names {
			if repository, _, _ := strings.Cut(path.Base(name), ":"); repository == "pause" && c.unfit == "" {
				c.pause = name
			}
		}
	}
	return c
}

func (t *Test) complete(ctx context.Context) error {
	t.Namespace = "sluice-density-" + rand.String(5)
	var nodes []candidate
	err := kube.List(ctx, t.session, kube.Query{Resource: "nodes"}, func(page *corev1.NodeList) {
		for i := range page.Items {
			nodes = append(nodes, candidateOf(&page.Items[i]))
		}
	})
	if apierrors.IsForbidden(err) && t.Node != "" && t.Image != "" {
		return nil // there is nothing to choose
	} else if apierrors.IsForbidden(err) {
		return fmt.Errorf("choosing a node and an image: %w; pass --node and --image", err)
	} else if err != nil {
		return t.session.Explain("listing nodes", err)
	}
	t.subtractPods(ctx, nodes)
	node, err := t.choose(nodes)
	if err != nil {
		return err
	}
	if t.Node = node.name; node.room < t.Pods {
		return fmt.Errorf("the node %s has room for %s: lower --pods, or name another with --node", node.name, console.Count(max(0, node.room), "more pod"))
	}
	for _, taint := range node.taints { // only a node that was asked for has any
		t.tolerations = append(t.tolerations, corev1.Toleration{Key: taint.Key, Operator: corev1.TolerationOpExists, Effect: taint.Effect})
	}
	for _, n := range append([]candidate{node}, nodes...) {
		t.Image = cmp.Or(t.Image, n.pause)
	}
	if t.Image == "" {
		return errors.New("no node reports its pause image: pass --image with that, or any image that keeps running")
	}
	return nil
}

// subtractPods leaves the room as it is if pods cannot be listed. The scheduler then says what does not fit.
func (t *Test) subtractPods(ctx context.Context, nodes []candidate) {
	query := kube.Query{Resource: "pods", Fields: "status.phase!=Succeeded,status.phase!=Failed"}
	if slices.ContainsFunc(nodes, func(n candidate) bool { return n.name == t.Node }) {
		query.Fields += ",spec.nodeName=" + t.Node
	}
	onNode := map[string]int{}
	_ = kube.List(ctx, t.session, query, func(page *corev1.PodList) {
		for i := range page.Items {
			onNode[page.Items[i].Spec.NodeName]++
		}
	})
	for i := range nodes {
		nodes[i].room -= onNode[nodes[i].name]
	}
}

// choose returns the node that was asked for, or else the untainted one with the most room.
func (t *Test) choose(nodes []candidate) (candidate, error) {
	if t.Node == "" {
		fit := slices.DeleteFunc(slices.Clone(nodes), func(n candidate) bool { return n.unfit != "" || len(n.taints) > 0 })
		if len(fit) == 0 {
			return candidate{}, fmt.Errorf("no node of %s is Ready and untainted: name one with --node", t.session.Cluster)
		}
		return slices.MaxFunc(fit, func(a, b candidate) int { return cmp.Compare(a.room, b.room) }), nil
	}
	i := slices.IndexFunc(nodes, func(n candidate) bool { return n.name == t.Node })
	if i < 0 {
		return candidate{}, fmt.Errorf("there is no node %q at %s: see kubectl get nodes", t.Node, t.session.Cluster)
	} else if nodes[i].unfit != "" {
		return candidate{}, fmt.Errorf("the node %s %s: name another with --node", t.Node, nodes[i].unfit)
	}
	return nodes[i], nil
}
