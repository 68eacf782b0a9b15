package ovs_test

import (
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// The switch removes a veth's ingress qdisc on any news of the link, and on the
// kernel datapath joining the bridge is such news.
func TestServiceBandwidthInABurst(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil, bandwidth)
	pods := s.pods("shop", "slow", 24)
	atOnce(t, pods, func(p *rig.Pod) error { return s.Add(rig.Context(t), limited(p)) })
	for _, p := range pods {
		if err := s.shaping(p); err != nil {
			t.Error(err)
		}
	}
}
