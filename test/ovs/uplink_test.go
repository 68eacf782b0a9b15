package ovs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func uplink() string {
	if userspace {
		return "br-uplink"
	}
	return "uplink"
}

func TestSubnetsThatClashWithTheNodeAreRefused(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false)
	s.sh("ip route add 10.8.0.0/24 via 192.0.2.100; ip route add 172.16.0.0/12 via 192.0.2.100; ip addr add 10.9.0.7/32 dev lo; ip route add blackhole 172.20.0.0/24")
	routes := func() string { return s.sh("ip route; ip -6 route") }
	p, before := s.Pod("shop", "pod"), routes()
	for _, c := range []struct {
		keys keys
		want string
	}{
		{keys{"subnets": `["192.0.2.0/24"]`}, "192.0.2.0/24 overlaps the node's own network 192.0.2.0/24 on uplink"},
		{keys{"subnets": `["192.0.2.128/25"]`}, "192.0.2.0/24 on uplink"},
		{keys{"subnets": `["192.0.0.0/16"]`}, "192.0.2.0/24 on uplink"},
		{keys{"subnets": `["10.128.1.0/24", "2001:db8::/64"]`}, "2001:db8::/64 on uplink"},
		{keys{"subnets": `["10.8.0.0/24"]`}, "route to 10.8.0.0/24 through uplink"},
		{keys{"subnets": `["10.8.0.0/16"]`}, "route to 10.8.0.0/24 through uplink"},
		{keys{"subnets": `["10.9.0.0/24"]`}, "10.9.0.7/32 on lo"},
		{keys{"peers": `[{"address": "198.51.100.2", "subnets": ["192.0.2.0/24"]}]`}, `"peers" does not fit this node`},
		{keys{"bridge": `"uplink"`}, "another interface of this node"},
	} {
		wantError(t, s.wrapped(c.keys).Add(rig.Context(t), p), types.ErrInvalidNetworkConfig, c.want)
		s.wantUntouched()
	}
	if out, err := s.wrapped(nil).newAgent().ctl("install", "--ovs", "--datapath", datapath, "--subnet", "192.0.2.0/24"); err == nil || !strings.Contains(out, "on uplink") {
		t.Errorf("install: %v: %s", err, out)
	}
	plugin := s.wrapped(keys{"subnets": "", "ipam": `{"type": "host-local", "subnet": "192.0.2.0/24"}`})
	wantError(t, plugin.Add(rig.Context(t), p), types.ErrInvalidNetworkConfig, `"ipam"`, "192.0.2.0/24 on uplink")
	if after := routes(); !strings.HasPrefix(after, before[:strings.Index(before, "\n")]) || strings.Contains(after, "proto 92") {
		t.Errorf("the routes are now:\n%s", after)
	}
	must(t, s.Ping(rig.Context(t), lanAddr(outside, v4)))

	// A wider route is no clash, and nor is a black hole by which the subnet is announced.
	fine := s.wrapped(keys{"subnets": `["172.20.0.0/24"]`})
	must(t, fine.add(p).Ping(rig.Context(t), p.Gateway(v4)))
	s.sh("ip route add %s via 192.0.2.100", p.Addr(v4))
	fine.newAgent().wantStatus(false, fmt.Sprintf("route to %s/32 through uplink takes traffic", p.Addr(v4)))
}

func TestTunnelLeavesFromTheListedAddress(t *testing.T) {
	t.Parallel()
	for family, c := range []struct{ format, length string }{{"192.0.2.%d", "/24"}, {"2001:db8::%d", "/64 nodad preferred_lft 0"}} {
		t.Run(fmt.Sprint(family), func(t *testing.T) {
			t.Parallel()
			l := newLAN(t)
			k := keys{"peers": fmt.Sprintf(`[{"address": "%s", "subnets": %s}, {"address": "%s", "subnets": %s}]`,
				fmt.Sprintf(c.format, 11), subnetsOf(1), fmt.Sprintf(c.format, 12), subnetsOf(2))}
			var sites []*site
			var pods []*rig.Pod
			for number := 1; number <= 2; number++ {
				s := l.join(number, true).wrapped(k)
				s.sh("ip addr add %s%s dev %s", fmt.Sprintf(c.format, 10+number), c.length, uplink()) // which routing does not pick
				sites, pods = append(sites, s), append(pods, s.MustAdd("shop", "pod"))
			}
			resolve(t, sites)
			serve(t, pods[1])
			talk(t, pods[0], pods[1].Addr(v4), pods[0].Addr(v4))
		})
	}
}

// Neither node lists itself here.
func TestTunnelKeepsItsSourceWhenTheUplinkGainsAnAddress(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	var sites []*site
	var pods []*rig.Pod
	for number := 1; number <= 2; number++ {
		s := l.join(number, true).wrapped(keys{"peers": fmt.Sprintf(`[{"address": "%s", "subnets": %s}]`, lanAddr(3-number, v6), subnetsOf(3-number))})
		sites, pods = append(sites, s), append(pods, s.MustAdd("shop", "pod"))
	}
	resolve(t, sites)
	serve(t, pods[1])
	sites[0].sh("ip addr add 2001:db8::3/64 dev %s nodad; ip route get 2001:db8::2 | grep -q 'src 2001:db8::3 '", uplink())
	for i, upset := range []func(){func() {}, func() { sites[0].sh("rm -r /run/sluice-ovs") }, func() { sites[0].restart(node.VSwitchd) }} {
		upset()
		fresh := sites[0].MustAdd("shop", fmt.Sprint("fresh", i))
		// After a restart, an older userspace datapath cannot be told which address to use.
		a := sites[0].newAgent()
		if out, err := a.ctl("status"); err != nil && userspace && i == 2 {
			t.Log(out)
			a.wantStatus(false, "newest address 2001:db8::3, and peers expect 2001:db8::1")
			sites[0].sh("ip addr del 2001:db8::3/64 dev %s", uplink())
			a.start(rig.BinDir())
			a.awaitMetric("sluice_ovs_healthy 1")
		}
		a.wantStatus(true)
		resolve(t, sites)
		talk(t, pods[0], pods[1].Addr(v4), pods[0].Addr(v4))
		talk(t, fresh, pods[1].Addr(v6), fresh.Addr(v6))
	}
}

func TestReuseBesideAnotherTypeOfDatapath(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/30"]`})
	// The second type is the switch's own test one, which needs no module.
	s.kill(node.VSwitchd)
	args := []string{"--pidfile", "--detach", "--log-file", "-vsyslog:off", "-vconsole:err", "--enable-dummy"}
	if userspace {
		args = append(args, "--disable-system")
	}
	s.Must("ovs-vswitchd", args...)
	s.Must("ovs-vsctl", "add-br", "theirs", "--", "set", "bridge", "theirs", "datapath_type=dummy")
	for i := range 5 {
		p := s.MustAdd("shop", fmt.Sprint("pod", i))
		must(t, s.Ping(rig.Context(t), p.Addr(v4)))
		s.del(p)
	}
	if _, err := s.Run(t.Context(), "ovs-appctl", "revalidator/wait"); err == nil {
		t.Error("the switch has only one type of datapath")
	}
}
