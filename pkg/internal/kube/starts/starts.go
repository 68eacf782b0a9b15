// Package starts gathers each pod's start from the API server and from the nodes' timing
// logs. It uses the caller's own rights, and makes do with whichever it has.
package starts

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/report"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
	"github.com/sluice-cni/sluice/pkg/timing"
)

// recent is how far back a report goes unless it is told. The API server keeps Events for as long.
const recent = time.Hour

// Options say which pods to report on.
type Options struct {
	// Filter's times bound a pod's creation. With no Since, the pods are the recent ones and all that are still starting.
	Filter report.Filter
	Node   string // the only one to ask, if not ""
	Slow   time.Duration
	// Progress is called with a line for a person, one call at a time.
	Progress func(string)
}

// A pod is one of those selected.
type pod struct {
	timeline.Facts
	pulls map[string]*timeline.Span // by container
	// complained has the time of each of Facts.Problems that came from an Event.
	complained     map[report.Kind]time.Time
	restarted      bool
	scheduledEvent bool // is still there, and so are all later ones
	attempts       []timeline.Attempt
	killedBy       map[string]probeKills // by container
	adds, holds    []timing.Record
}

type gathering struct {
	Options
	session  *kube.Session
	pods     map[string]*pod // by namespace/name
	onNode   map[string][]*pod
	oldest   map[string]time.Time // the creation of each node's oldest
	warnings []string
	now      time.Time // as of which the pods are known
}

// Gather returns an error only if nothing at all can be read.
func Gather(ctx context.Context, session *kube.Session, o Options) (*timeline.Report, error) {
	g := &gathering{Options: o, session: session, pods: map[string]*pod{}, onNode: map[string][]*pod{}, oldest: map[string]time.Time{}}
	namespaces, podsErr := g.readPods(ctx)
	if podsErr != nil && !apierrors.IsForbidden(podsErr) {
		return nil, session.Explain("listing pods", podsErr)
	} else if podsErr != nil {
		g.warnf("Only the nodes' own figures are shown, since you may not list pods: %v.", podsErr)
	}
	g.now = session.Now()
	g.readEvents(ctx, namespaces)
	nodes := g.readNodes(ctx)
	if ctx.Err() != nil {
		return nil, ctx.Err()
	} else if podsErr != nil && !slices.ContainsFunc(nodes, func(n timeline.Node) bool { return n.Network != nil }) {
		return nil, session.Explain("listing pods", podsErr)
	}

	skews := map[string]time.Duration{}
	for _, n := range nodes {
		skews[n.Name] = n.Skew()
	}
	pods := make([]timeline.Pod, 0, len(g.pods))
	g.onNode = nil
	for key, p := range g.pods {
		pods = append(pods, timeline.Build(p.facts(), slices.Concat(p.adds, p.holds), skews[p.Node], g.now))
		delete(g.pods, key)
	}
	r := timeline.Sum(pods, nodes, o.Slow)
	r.Warnings, r.Source = append(r.Warnings, g.warnings...), g.source(nodes)
	return r, nil
}

func (g *gathering) warnf(format string, args ...any) {
	g.warnings = append(g.warnings, fmt.Sprintf(format, args...))
}

func (g *gathering) since() time.Time {
	return cmp.Or(g.Filter.Since, cmp.Or(g.Filter.Until, g.session.Now()).Add(-recent))
}

func (g *gathering) source(nodes []timeline.Node) string {
	answered := len(slices.DeleteFunc(slices.Clone(nodes), func(n timeline.Node) bool { return n.Network == nil }))
	text := fmt.Sprintf("Read %s, and the logs of %s of %s. The pods are those created since %s",
		g.session.Cluster, console.Number(answered), console.Count(len(nodes), "node"), report.Stamp(g.since()))
	if !g.Filter.Until.IsZero() {
		text += " and before " + report.Stamp(g.Filter.Until)
	}
	if g.Filter.Since.IsZero() {
		text += ", and any that are still starting"
	}
	return text + "."
}

// readPods returns the namespaces that it could read, where "" is all.
func (g *gathering) readPods(ctx context.Context) (namespaces []string, err error) {
	namespaces = slices.Compact(slices.Sorted(slices.Values(g.Filter.Namespaces)))
	if len(namespaces) == 0 || strings.ContainsAny(strings.Join(namespaces, ""), `*?[\`) {
		if err = g.listPods(ctx, ""); !apierrors.IsForbidden(err) {
			return []string{""}, err
		}
		if g.listPods(ctx, g.session.Namespace) != nil {
			return nil, err
		}
		g.warnf("You may not list the pods of all namespaces, so these are only those of %s. Name others with --namespace.", g.session.Namespace)
		return []string{g.session.Namespace}, nil
	}
	var read, refused []string
	var refusal error
	for _, namespace := range namespaces {
		if err := g.listPods(ctx, namespace); apierrors.IsForbidden(err) {
			refused, refusal = append(refused, namespace), err
		} else if err != nil {
			return nil, err
		} else {
			read = append(read, namespace)
		}
	}
	if len(read) == 0 {
		return nil, refusal
	} else if len(refused) > 0 {
		g.warnf("You may not list the pods of %s, so those are left out.", console.List(refused, 5))
	}
	return read, nil
}

func (g *gathering) listPods(ctx context.Context, namespace string) error {
	seen := 0
	g.Progress("Reading pods from " + console.Text(g.session.Cluster))
	return kube.List(ctx, g.session, kube.Query{Resource: "pods", Namespace: namespace}, func(page *corev1.PodList) {
		filter := g.Filter
		for i := range page.Items {
			// A static pod's mirror is made only once the pod runs.
			if _, mirror := page.Items[i].Annotations[corev1.MirrorPodAnnotationKey]; mirror {
				continue
			}
			f := podOf(&page.Items[i])
			if filter.Since = g.since(); g.Filter.Since.IsZero() && !f.Over {
				filter.Since = time.Time{}
			}
			if filter.Match(&timing.Record{Time: f.Created, PodNamespace: f.Namespace, PodName: f.Name}) {
				g.pods[f.Namespace+"/"+f.Name], g.onNode[f.Node] = f, append(g.onNode[f.Node], f)
				if oldest, ok := g.oldest[f.Node]; !ok || f.Created.Before(oldest) {
					g.oldest[f.Node] = f.Created
				}
			}
		}
		seen += len(page.Items)
		g.Progress("Read " + console.Count(seen, "pod"))
	})
}

func (g *gathering) readEvents(ctx context.Context, namespaces []string) {
	seen := 0
	for _, namespace := range namespaces {
		err := kube.List(ctx, g.session, kube.Query{Resource: "events", Namespace: namespace, Fields: "involvedObject.kind=Pod"}, func(page *corev1.EventList) {
			for i := range page.Items {
				about := page.Items[i].InvolvedObject
				if p := g.pods[about.Namespace+"/"+about.Name]; p != nil && string(about.UID) == p.UID {
					p.observe(&page.Items[i])
				}
			}
			seen += len(page.Items)
			g.Progress("Read " + console.Count(seen, "Event"))
		})
		if err != nil {
			g.warnf("Without Events, image pulls cannot be told from the sandbox and the containers, and most complaints are missing: %v.", err)
			return
		}
	}
}

// nodeNames returns all that are known to have pods or an agent, and with the right to list them all others.
func (g *gathering) nodeNames(ctx context.Context, agents map[string]string) []string {
	if g.Node != "" {
		return []string{g.Node}
	}
	names := map[string]bool{}
	for node := range agents {
		names[node] = true
	}
	for _, p := range g.pods {
		names[p.Node] = true
	}
	_ = kube.List(ctx, g.session, kube.Query{Resource: "nodes"}, func(page *corev1.NodeList) { // a node with neither has nothing to tell
		for i := range page.Items {
			names[page.Items[i].Name] = true
		}
	})
	delete(names, "")
	return slices.Sorted(maps.Keys(names))
}
