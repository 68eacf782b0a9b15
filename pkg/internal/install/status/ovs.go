package status

import (
	"context"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// inspectLimit is for a switch that is busy. One that hangs is found out much sooner.
const inspectLimit = 30 * time.Second

const policiesCheck, firewallCheck = "policies", "firewall"

func (s *Status) checkOVS(ctx context.Context, list *conflist.List, binDir string) {
	entry := list.OVS()
	if entry == nil {
		return
	}
	config, err := ovsconfig.Parse(entry)
	if err != nil {
		s.addf("ovs", Failed, "%s: %v", list.Path, err)
		return
	}
	pods := site.New(list.Name, config, filepath.SplitList(binDir))
	s.inspectOVS(ctx, pods, config)
	for _, block := range reconcile.Blocks(ctx, pods) {
		s.addf(firewallCheck, map[bool]State{true: Failed, false: Warning}[block.Total], "%s", block)
	}
	if list.Marker != nil && !pods.HasAgent() {
		s.addf("repair", Warning, "no agent runs, so a restart of the switch may cut pods off until the next ADD: %s, which starts one", reinstall)
	}

	if config.IPAM != "" {
		s.addf("addresses", OK, "not counted: the %s plugin hands them out", config.IPAM)
		return
	}
	usage, err := pods.Usage()
	if err != nil {
		s.addf("addresses", Failed, "%s", explain(err))
	}
	for _, u := range usage {
		s.addSubnet(Subnet{u.Subnet, u.Used, u.Size})
	}
}

func (s *Status) inspectOVS(ctx context.Context, pods *site.Network, config *ovsconfig.Config) {
	ctx, cancel := context.WithTimeout(ctx, inspectLimit)
	defer cancel()
	var found reconcile.Inspection
	err := reconcile.Probe(ctx, pods)
	if err == nil {
		found, err = reconcile.Inspect(ctx, pods)
	}
	const remedy = "sluice-agent repairs the bridge; so does sluicectl install"
	switch harmful := found.Harmful(); {
	case err != nil:
		s.addf("ovs", Failed, "%s", explain(err))
	case found.DatapathErr != nil:
		s.addf("ovs", Failed, "%s", explain(found.DatapathErr))
	case found.Pods == 0 && !found.HasBridge:
		s.addf("ovs", OK, "Open vSwitch answers in %s, and has the %s datapath; the first pod's ADD makes the bridge", config.OVSRunDir, config.Datapath)
	case found.Pods > 0 && len(harmful) > 0:
		s.addf("ovs", Failed, "%s (%s)", description.Summary(harmful), remedy)
	case len(found.Differences) > 0:
		s.addf("ovs", Warning, "no pod is cut off, but %s (%s)", description.Summary(found.Differences), remedy)
	default:
		s.addf("ovs", OK, "Open vSwitch answers in %s, and the bridge %s on its %s datapath is as it should be", config.OVSRunDir, config.Bridge, config.Datapath)
	}
	for _, advice := range found.Advice {
		s.addf("ovs", Warning, "%s", advice)
	}
	s.checkEncryption(found.Encryption, config.WireGuardPort)
	for _, hint := range found.Hints {
		s.addf("speed", OK, "%s", hint)
	}
	for _, warning := range found.Policies.Warnings {
		s.addf(policiesCheck, Warning, "%s", warning)
	}
	p := found.Policies
	if len(p.Audited) > 0 {
		s.addf(policiesCheck, Warning, "in audit mode, so that what their NetworkPolicies deny is only logged: %s (sluicectl drops shows it)", console.List(p.Audited, 20))
	}
	if p.Enforced && len(p.Warnings) == 0 && len(found.Harmful()) == 0 {
		clusterWide := ""
		if p.ClusterCount > 0 {
			clusterWide = "; so are ClusterNetworkPolicies, of which it has " + console.Number(p.ClusterCount)
		}
		s.addf(policiesCheck, OK, "NetworkPolicies are enforced, and the cluster has %s%s", console.Number(p.Count), clusterWide)
	}
}

func (s *Status) addSubnet(subnet Subnet) {
	s.Subnets = append(s.Subnets, subnet)
	state, advice := OK, ""
	switch free := subnet.Size - subnet.Used; {
	case free <= 0:
		state, advice = Failed, ", so no pod can start: delete pods, or give the node a larger subnet"
	case free <= subnet.Size/10:
		state, advice = Warning, ", which is nearly all: plan a larger subnet"
	}
	s.addf("addresses", state, "%s has %s of %s in use%s", subnet.Subnet, console.Number(subnet.Used), console.Number(subnet.Size), advice)
}
