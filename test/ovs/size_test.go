package ovs_test

import (
	"fmt"
	"net/netip"
	"strings"
	"testing"
	"time"
)

func listOf(n int, item func(i int) string) string {
	items := make([]string, n)
	for i := range items {
		items[i] = item(i)
	}
	return "[" + strings.Join(items, ",") + "]"
}

// This logs what each size costs, and asserts only that it works.
func TestThousandsOfPeersAndClusterCIDRs(t *testing.T) {
	for _, n := range []int{500, 8000} {
		l := newLAN(t)
		k := keys{
			"tenants": tenants,
			// None touches the next, and the last holds the outside host.
			"clusterCIDRs": listOf(n, func(i int) string {
				if i == n-1 {
					return `"192.0.2.96/28"`
				}
				return fmt.Sprintf(`"100.%d.%d.0/25"`, 64+i/256, i%256)
			}),
			// The last is a real node.
			"peers": listOf(n, func(i int) string {
				if i == n-1 {
					return `{"address": "192.0.2.2", "subnets": ` + subnetsOf(2) + `}`
				}
				return fmt.Sprintf(`{"address": "198.18.%d.%d", "subnets": ["10.%[1]d.%[2]d.0/24", "fd01:%[1]d:%[2]d::/64"]}`, i/256, i%256)
			}),
		}
		sites := []*site{l.join(1, true).wrapped(k), l.join(2, true).wrapped(keys{"peers": `[{"address": "192.0.2.1", "subnets": ` + subnetsOf(1) + `}]`})}
		s, far := sites[0], sites[1].MustAdd("shop", "far")
		start := time.Now()
		p := s.MustAdd("default", "first") // global, or no reply from within clusterCIDRs would reach it
		first := time.Since(start)
		resolve(t, sites)
		start = time.Now()
		s.MustAdd("shop", "second")
		t.Logf("with %d of each, the first ADD took %v and the next %v", n, first.Round(time.Millisecond), time.Since(start).Round(time.Millisecond))

		l.Must("ip", "route", "add", "10.128.1.0/24", "via", "192.0.2.1")
		serve(t, far, l)
		talk(t, p, far.Addr(v6), p.Addr(v6))
		talk(t, p, lanAddr(outside, v4), p.Addr(v4))
		talk(t, p, lanAddr(outside, v6), lanAddr(1, v6))
		s.check(p)
		s.newAgent().wantStatus(true, "as it should be")
		s.Close()
	}
}

// The node's firewall has another shape for many blocks, and for many ports.
func TestEgressRulesOfEverySize(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	web, outsideEar := c.run(1, "shop", "web", ""), c.lan.overhearOutside()
	rule := func(blocks, firstPort, ports int, last string) string {
		return fmt.Sprintf("{to: %s, ports: %s}",
			listOf(blocks+1, func(i int) string {
				if i == blocks {
					return last
				}
				return fmt.Sprintf("{ipBlock: {cidr: 100.64.%d.0/25}}", i)
			}),
			listOf(ports, func(i int) string { return fmt.Sprintf("{port: %d, protocol: UDP}", firstPort+2*i) }))
	}
	const allowed, other = `{ipBlock: {cidr: 192.0.2.96/28}}, {ipBlock: {cidr: "2001:db8::100/127"}}`, "{ipBlock: {cidr: 192.0.2.112/28}}"
	c.policy("shop", "out", "{policyTypes: [Egress], egress: ["+strings.Join([]string{
		rule(0, 1000, 1, allowed), rule(40, 2000, 1, allowed), rule(3, 3000, 40, allowed), rule(40, 4000, 40, allowed), rule(40, 5000, 40, other),
	}, ",")+"]}")
	c.sync()
	r := c.trial()
	for _, f := range families {
		for port, passes := range map[uint16]bool{1000: true, 1001: false, 2000: true, 3078: true, 3079: false, 4002: true, 4003: false, 5000: false} {
			r.send(sendUDP, web, netip.AddrPortFrom(lanAddr(outside, f), port), outsideEar, passes)
		}
	}
	r.check()
	c.agents[0].wantStatus(true, "as it should be")
}
