package ovs_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestIPAMPlugin(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{"subnets": "", "tenants": tenants, "ipam": `{"type": "host-local",
		"ranges": [[{"subnet": "10.128.1.0/30"}, {"subnet": "10.128.7.0/24", "gateway": "10.128.7.254"}], [{"subnet": "fd00:128:1::/64"}]],
		"routes": [{"dst": "192.0.2.0/24"}, {"dst": "10.0.0.0/8"}, {"dst": "::/0"}]}`})
	members := []member{s.member("shop", "shop"), s.member("bank", "bank"), s.member("default", global)}
	first, second := members[0], members[1]
	if got := fmt.Sprint(first.Addr(v4), second.Addr(v4), second.Gateway(v4)); got != "10.128.1.2 10.128.7.1 10.128.7.254" {
		t.Errorf("two pods' addresses and the second's gateway are %s", got)
	}
	if routes := s.sh("ip -n bank1 route"); strings.Contains(routes, "default") || !strings.Contains(routes, "192.0.2.0/24 via 10.128.7.254") {
		t.Errorf("the pod's routes are not the plugin's:\n%s", routes)
	}
	serve(t, l)
	for _, m := range members {
		s.expose(m.Pod)
		s.check(m.Pod)
		for _, f := range families {
			talk(t, m, lanAddr(outside, f), lanAddr(1, f))
		}
	}
	checkPolicy(t, members, direct, serviceOf)
}

func TestNewTenantsApplyToRunningPods(t *testing.T) {
	t.Parallel()
	flat := newSite(t, nil)
	members := []member{flat.member("shop", global), flat.member("bank", global), flat.member("default", global)}
	checkPolicy(t, members, direct)

	s := flat.wrapped(keys{"tenants": tenants, "globalNamespaces": `["ops-*"]`})
	members[0].tenant, members[1].tenant, members[2].tenant = "shop", "bank", "unlisted"
	checkPolicy(t, append(members, s.member("ops-logs", global)), direct)
}

func TestTwoNetworksInOnePod(t *testing.T) {
	t.Parallel()
	first := newSite(t, nil)
	second := first.wrapped(keys{"bridge": `"second"`, "subnets": subnetsOf(2), "stateDir": `"/var/lib/second"`})
	second.List.Name = "second"
	p, peer := first.MustAdd("shop", "pod"), second.MustAdd("shop", "peer")
	net1 := *p
	net1.Runtime.IfName = "net1"
	second.add(&net1)
	serve(t, peer, first)
	for _, f := range families {
		talk(t, p, peer.Addr(f), net1.Addr(f))
	}
	first.check(p)
	second.check(&net1)
	_, err := os.Stat(first.Path("/var/lib/second/second"))
	must(t, err)

	second.del(&net1)
	first.check(p)
	talk(t, p, p.Gateway(v6), p.Addr(v6))
}

func TestOVSRunDir(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"ovsRunDir": `"/run/elsewhere"`})
	p := s.Pod("shop", "pod")
	wantError(t, s.Add(rig.Context(t), p), 0, "not running in /run/elsewhere")
	must(t, os.Symlink("openvswitch", s.Path("/run/elsewhere")))
	must(t, s.add(p).Ping(rig.Context(t), p.Gateway(v4)))
}
