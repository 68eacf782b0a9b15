package agent

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/upkeep"
	"github.com/sluice-cni/sluice/pkg/internal/kube"
	"github.com/sluice-cni/sluice/pkg/internal/kube/nodes"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/sys/dirwatch"
)

// askLimit is for one request to the API server.
const askLimit = 5 * time.Second

// switchPullLimit is how long the switch's pod on a new node may take to start, before the agent warns of it.
const switchPullLimit = time.Minute

func inPod() bool { return os.Getenv("KUBERNETES_SERVICE_HOST") != "" }

func (a *agent) newReconciler() (*upkeep.Reconciler, error) {
	own, err := install.OwnDir()
	r := &upkeep.Reconciler{
		Options:      install.Options{SourceDir: own, ConfDir: a.confDir, BinDir: a.binDir},
		SettingsFile: a.settings, OVSFile: a.ovsSettings, PoolsFile: a.pools, Labels: a.nodeLabels, Log: a.log,
	}
	if inPod() {
		r.Options.Pod = &install.Pod{}
	}
	if a.install == installOVS {
		r.Subnets = a.nodes.Subnets
	}
	return r, err
}

func (a *agent) nodeLabels(ctx context.Context) (map[string]string, error) {
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	node, err := a.kube.Node(ctx, a.nodeName)
	return node.Labels, err
}

// keepInstalled installs Sluice, and again after every change, until ctx ends.
func (a *agent) keepInstalled(ctx context.Context, r *upkeep.Reconciler) {
	// The delay lets a network that removes its config and writes it anew finish first.
	watcher := dirwatch.Watcher{Dir: a.confDir, Debounce: 200 * time.Millisecond, Poll: time.Minute}
	if a.install == installOVS {
		watcher.Wake = a.nodes.SubnetsChanged()
	}
	watcher.RunRetrying(ctx, 2*time.Second, func() bool {
		r.NetworkPolicy = a.networkPolicy && a.mayInstallNetworkPolicy()
		knowsPod := a.learnOwnPod(ctx, r.Options.Pod)
		a.learnServiceCIDRs(ctx, r)
		err := r.Sync(ctx)
		if up := time.Since(a.started); errors.Is(err, nodes.ErrNotListed) && up < 2*askLimit || errors.Is(err, bridge.ErrDown) && inPod() && up < switchPullLimit {
			err = fmt.Errorf("%w: %w", errStarting, err)
		}
		if ctx.Err() == nil {
			a.health.set(partInstall, err)
		}
		return err == nil && knowsPod && r.NetworkPolicy == a.networkPolicy
	})
}

// learnOwnPod finds out where the agent's folders are on the node, and which runtime that has. Until
// the API server has told it that, fewer things are checked, and it returns false.
func (a *agent) learnOwnPod(ctx context.Context, known *install.Pod) (done bool) {
	uid := os.Getenv("POD_UID")
	if known == nil || known.Runtime != "" || a.kube == nil || uid == "" {
		return true
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	// The kubelet reports the container, and so its runtime, a moment after it has started.
	for ; known.Runtime == "" && ctx.Err() == nil; time.Sleep(200 * time.Millisecond) {
		pod, err := a.kube.PodOnNode(ctx, a.nodeName, uid)
		if err != nil {
			return kube.IsRefusal(err)
		}
		firstBinDir, _, _ := strings.Cut(a.binDir, ":")
		known.ConfDir, known.BinDir = kube.HostPath(pod.Spec, a.confDir), kube.HostPath(pod.Spec, firstBinDir)
		for _, c := range pod.Status.ContainerStatuses {
			if runtime, _, found := strings.Cut(c.ContainerID, "://"); found {
				known.Runtime = runtime
				return true
			}
		}
	}
	return false
}

// learnServiceCIDRs keeps those that are installed while the API server does not answer.
func (a *agent) learnServiceCIDRs(ctx context.Context, r *upkeep.Reconciler) {
	if a.install != installOVS {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, askLimit)
	defer cancel()
	if ranges, err := a.kube.ServiceCIDRs(ctx); err == nil {
		r.ServiceCIDRs = ranges
	} else if installed := a.config.Load().ovs; installed != nil {
		r.ServiceCIDRs = installed.ServiceCIDRs
	}
}
