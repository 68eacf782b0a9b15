package status

import (
	"context"
	"path/filepath"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/network"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// probeLimit is how long a daemon may take to answer before it counts as hung.
const probeLimit = 5 * time.Second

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
	pods := network.New(list.Name, config, filepath.SplitList(binDir))
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if err := pods.Probe(ctx); err != nil {
		s.addf("ovs", Failed, "%s", explain(err))
	} else {
		s.addf("ovs", OK, "Open vSwitch answers in %s, and has the %s datapath", config.OVSRunDir, config.Datapath)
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
