package ovs_test

import (
	"net/netip"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

// lastRan returns the delegates of the node's last call.
func (s *site) lastRan() string {
	records := s.Records()
	var types []string
	for _, d := range records[len(records)-1].Delegates {
		types = append(types, d.Type)
	}
	return strings.Join(types, " ")
}

func TestInstalledConfigRunsOnlyThePluginsThatAPodNeeds(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil).newAgent().install("--subnet", "10.128.1.0/24")
	wantRan := func(want string) {
		t.Helper()
		if got := s.lastRan(); got != want {
			t.Errorf("the delegates that ran are %q, want %q", got, want)
		}
	}
	plain := s.MustAdd("shop", "plain")
	wantRan("sluice-ovs")
	s.check(plain)
	wantRan("sluice-ovs")
	leftovers := func() string {
		return s.sh("ip -br link show type ifb | grep bwp || true; (iptables-save; nft list ruleset) | grep 8080 || true")
	}

	exposed := s.Pod("shop", "exposed")
	exposed.Runtime.CapabilityArgs = map[string]any{"portMappings": []map[string]any{{"hostPort": 8080, "containerPort": echoPort, "protocol": "tcp"}}}
	serve(t, s.add(exposed))
	wantRan("sluice-ovs portmap")
	talkOn(t, s, netip.AddrPortFrom(plain.Gateway(v4), 8080), plain.Gateway(v4))
	slow := s.add(limited(s.Pod("shop", "slow")))
	wantRan("sluice-ovs bandwidth")
	must(t, s.shaping(slow))
	if left := leftovers(); !strings.Contains(left, "bwp") || !strings.Contains(left, "8080") {
		t.Fatalf("the limit and the port do not show:\n%s", left)
	}

	s.del(exposed)
	wantRan("portmap sluice-ovs")
	slow.Runtime.CapabilityArgs = nil // not every runtime repeats the limit
	s.del(slow)
	wantRan("bandwidth sluice-ovs")
	s.del(plain)
	wantRan("sluice-ovs")
	if diff := cmp.Diff("", leftovers()); diff != "" {
		t.Errorf("left after the DELs:\n%s", diff)
	}
}

func TestPluginsAreSkippedOnlyIfAskedAndIdle(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil, portmap, bandwidth)
	if s.MustAdd("shop", "unasked"); s.lastRan() != "sluice-ovs portmap bandwidth" {
		t.Errorf("without skipIdle, these ran: %s", s.lastRan())
	}
	s = s.with(`{"type": "sluice", "skipIdle": true, "capabilities": {"portMappings": true}, "delegates": [` + s.entry(nil) + "," + portmap +
		`, {"type": "bandwidth", "egressRate": 8000000, "egressBurst": 800000}]}`)
	if s.MustAdd("shop", "limited"); s.lastRan() != "sluice-ovs bandwidth" {
		t.Errorf("with a limit for every pod, these ran: %s", s.lastRan())
	}
}
