package status

import (
	"os"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/nri"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podcgroup"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/meta/startup"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// checkPacing says how much of a pod's start is paced. It adds no check on a machine that has no kubelet's pods.
func (s *Status) checkPacing(c *metaconfig.Config) {
	const name, onlyADDs = "pacing", "pods wait for their turn in their ADD, so restarts and what follows an image pull are not paced"
	pods := podcgroup.All()
	s.MaxStarting = pace.MaxStarting(c.MaxStarting, usage.AllowanceOf(pods+"/a-pod", podcgroup.SharedCPUs()))
	plugin, connected := startup.FindPlugin(c.RunDir)
	withoutAgent := ""
	if _, err := os.Stat(string(podfacts.Node)); err != nil {
		withoutAgent = "; with no agent, it does not know the pods' probes or priority classes"
	}
	switch {
	case connected && plugin.NoHooks == "":
		s.addf(name, OK, "each container waits for its turn, under %s%s", plugin.Runtime, withoutAgent)
	case connected:
		s.addf(name, Warning, "in part under %s: pods wait in their ADD, and a container that comes later is sent back while the node is full, since %s%s",
			plugin.Runtime, plugin.NoHooks, withoutAgent)
	case nri.Listens():
		s.addf(name, Warning, "in part: %s, since our NRI plugin is not connected: see that the agent runs, or without one %s", onlyADDs, reinstall)
	case pods != "":
		s.addf(name, Warning, "in part: %s, since the runtime has no NRI at %s: turn that on in containerd 1.7, or upgrade to 2.3.2", onlyADDs, nri.Socket)
	}
}
