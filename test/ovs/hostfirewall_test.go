package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// forwardDrops has the ways in which a node drops what it forwards, and what lists those rules.
var forwardDrops = map[string][2]string{
	"iptables":        {"iptables-nft -P FORWARD DROP; ip6tables-nft -P FORWARD DROP", "iptables-nft -S; ip6tables-nft -S"},
	"iptables-legacy": {"iptables-legacy -P FORWARD DROP; ip6tables-legacy -P FORWARD DROP", "iptables-legacy -S; ip6tables-legacy -S"},
	"nftables": {"nft 'add table inet mine; add chain inet mine passing { type filter hook forward priority 0; policy drop; }; " +
		"add rule inet mine passing meta l4proto tcp ct original proto-dst 23 drop'", "nft -s list table inet mine"},
}

func TestFirewallThatDropsByPolicyLetsPodsOut(t *testing.T) {
	t.Parallel()
	for name, script := range forwardDrops {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			l := newLAN(t)
			s := l.join(1, false).wrapped(keys{})
			s.sh("%s", script[0])
			before := s.sh("%s", script[1])
			p := s.MustAdd("shop", "pod")
			e := overhear(t, p)
			serve(t, l, p)
			s.expose(p)
			l.routeServices(1)
			for _, f := range families {
				talk(t, p, lanAddr(outside, f), lanAddr(1, f))
				l.Must("ip", "route", "add", p.Addr(f).String(), "via", lanAddr(1, f).String())
				probe(t, l, p.Addr(f), forbidden+" unasked")
				talk(t, l, serviceOf(p.Addr(f)), lanAddr(outside, f))
			}
			e.heardNothingForbidden()
			if listed := s.sh("%s", script[1]); !strings.Contains(listed, "sluice-sluice0: from pods") {
				t.Errorf("its own program lists:\n%s", listed)
			}
			s.newAgent().wantStatus(true, "as it should be")

			closed := s.wrapped(keys{"allowForwarding": "false"})
			closed.MustAdd("shop", "later")
			if after := s.sh("%s", script[1]); after != before {
				t.Errorf("it had\n%s\nand with the key off has\n%s", before, after)
			}
			// What the nftables chain's own rule does cannot be read, so there it is only a warning.
			closed.newAgent().wantStatus(name == "nftables", "the policy of the chain", "what pods send to the outside")
		})
	}
}

func TestFirewallThatChangesUnderPods(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{})
	p := s.MustAdd("shop", "pod")
	s.sh("iptables-nft -P FORWARD DROP")
	s.MustAdd("shop", "next")
	must(t, p.Ping(rig.Context(t), lanAddr(outside, v4)))

	// Saved and restored, the rules are in iptables' own form.
	s.sh("iptables-nft-save | iptables-nft-restore")
	a := s.newAgent()
	a.wantStatus(true, "as it should be")
	a.start(rig.BinDir())
	a.awaitMetric("sluice_ovs_healthy 1")
	s.sh("iptables-nft -F FORWARD; ip6tables-nft -P FORWARD DROP")
	for _, f := range families {
		awaitPing(t, p, lanAddr(outside, f))
	}

	// A rule that the admin appends is not left behind ours.
	s.sh("iptables-nft -A FORWARD -d 198.51.100.0/24 -j DROP")
	rig.Eventually(t, "our rules to move to the end", func() error {
		if rules := s.sh("iptables-nft -S FORWARD"); strings.Index(rules, "sluice") < strings.Index(rules, "198.51.100.0") {
			return errors.New(rules)
		}
		return nil
	})
}

func TestFirewallRulesThatStopPodsAreNamed(t *testing.T) {
	t.Parallel()
	const fine, some, all = "", "but for what earlier rules accept", "own node;"
	const ssh = "-A INPUT -i uplink -p tcp --dport 22 -j ACCEPT; $t -A INPUT -i lo -j ACCEPT; $t -A INPUT -m conntrack --ctstate RELATED,ESTABLISHED -j ACCEPT"
	const mine = "nft 'add table inet mine; add chain inet mine in { type filter hook input priority 0; policy drop; }; add rule inet mine in iif lo accept; " +
		"add rule inet mine in ct state vmap { established : accept, invalid : drop }; add rule inet mine in "
	type want struct{ script, rule, extent string }
	cases := []want{
		{mine + "iifname uplink tcp dport { 22, 443 } accept'", "the policy of the chain in of the table inet mine", all},
		{mine + "tcp dport 22 accept'", "nft insert rule inet mine in iifname sluice0 accept", some},
		{strings.ReplaceAll(mine, "mine", "firewalld") + "ct status dnat accept; add rule inet firewalld in reject'", "firewall-cmd", all},
		{mine + "iifname { uplink, sluice0 } accept'", "", fine},
		{mine + "ip saddr { 10.128.0.0/16, 192.0.2.0/24 } accept; add rule inet mine in ip6 saddr fd00::/16 accept'", "", fine},
	}
	for _, program := range []string{"t=iptables-nft; $t ", "t=iptables-legacy; $t "} {
		cases = append(cases,
			want{program + ssh + "; $t -P INPUT DROP", "the policy of the chain INPUT", all},
			want{program + ssh + "; $t -N last; $t -A INPUT -j last; $t -A last -j LOG; $t -A last -m comment --comment 'no more' -j REJECT", "rule 2 of the chain last", all},
			want{program + "-A INPUT -p tcp --dport 22 -j ACCEPT; $t -A INPUT -j DROP", "rule 2 of the chain INPUT", some},
			want{program + "-A INPUT -s 10.128.0.0/16 -j ACCEPT; $t -P INPUT DROP", "", fine},
			want{program + "-A INPUT -i uplink -j DROP; $t -A INPUT ! -s 127.0.0.0/8 -d 127.0.0.0/8 -j DROP; $t -A INPUT -p tcp --dport 23 -j DROP", "", fine},
			want{program + "-A FORWARD -j REJECT; $t -P FORWARD DROP", "rule 1 of the chain FORWARD", "to the outside;"},
		)
	}
	s := newLAN(t).join(1, false).wrapped(keys{})
	a := s.newAgent()
	s.MustAdd("shop", "pod")
	for _, c := range cases {
		s.sh("%s", c.script)
		if out, _ := a.ctl("status"); strings.Contains(out, " drops ") != (c.extent != fine) || !strings.Contains(out, c.rule) || !strings.Contains(out, c.extent) {
			t.Errorf("%s: want %q and %q in: %s", c.script, c.rule, c.extent, out)
		}
		if !strings.Contains(c.script, "FORWARD") {
			a.wantStatus(c.extent != all)
		}
		s.sh("for t in mine firewalld; do nft add table inet $t; nft delete table inet $t; done; for t in iptables-nft iptables-legacy; do $t -P INPUT ACCEPT; $t -P FORWARD ACCEPT; $t -F; $t -X; done")
	}

	s.sh("iptables-nft -P INPUT DROP")
	if out, err := a.ctl("install", "--ovs", "--subnet", "10.128.1.0/24,fd00:128:1::/64", "--datapath", datapath); err != nil || !strings.Contains(out, "the policy of the chain INPUT") {
		t.Errorf("install: %v: %s", err, out)
	}
}

func TestFirewallThatStopsTheTunnelIsNamed(t *testing.T) {
	t.Parallel()
	s := newLAN(t).cluster(2, v4, keys{})[0]
	a := s.newAgent()
	s.MustAdd("shop", "pod")
	s.sh("for rule in '-i sluice0' '-p udp --sport 67 --dport 68' '-p tcp --dport 22'; do iptables-nft -A INPUT $rule -j ACCEPT; done; iptables-nft -P INPUT DROP")
	if userspace { // which takes the tunnel's packets before the firewall sees them
		a.wantStatus(true, "as it should be")
	} else {
		a.wantStatus(false, "the tunnel from other nodes", "UDP port 4789")
	}
	s.sh("iptables-nft -A INPUT -p udp --dport 4789 -j ACCEPT")
	if out, err := a.ctl("status"); err != nil || strings.Contains(out, " drops ") {
		t.Errorf("%v: %s", err, out)
	}
}

// advertise makes the outside host the LAN's router.
func (l *lan) advertise() error {
	return l.Do(func() error {
		link, err := net.InterfaceByName("lan")
		if err != nil {
			return err
		}
		fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_RAW|unix.SOCK_CLOEXEC, unix.IPPROTO_ICMPV6)
		if err != nil {
			return err
		}
		const routerAdvertisement, prefixOption, onLinkAndAutonomous = 134, 3, 0xc0
		message := []byte{routerAdvertisement, 0, 0, 0, 64, 0, 0x20, 0, 15: 0, prefixOption, 4, 64, onLinkAndAutonomous, 0, 1, 0, 0, 0, 1, 0, 0, 31: 0}
		everyNode := &unix.SockaddrInet6{Addr: netip.IPv6LinkLocalAllNodes().As16(), ZoneId: uint32(link.Index)}
		return errors.Join(unix.SetsockoptInt(fd, unix.IPPROTO_IPV6, unix.IPV6_MULTICAST_HOPS, 255),
			unix.Sendto(fd, append(message, netip.MustParseAddr("2001:db8:7::").AsSlice()...), 0, everyNode), unix.Close(fd))
	})
}

func TestRouterStaysTheNodesOwn(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	s := l.join(1, false).wrapped(keys{})
	hasRoute := func() error {
		if routes := s.sh("ip -6 route show default"); !strings.Contains(routes, "proto ra") {
			return fmt.Errorf("its default routes are %q", routes)
		}
		return nil
	}
	learnsRoute := func() {
		rig.Eventually(t, "the node to learn its route", func() error { return errors.Join(l.advertise(), hasRoute()) })
	}
	s.sh("ip -6 route del default; ip link add docker0 up type bridge")
	learnsRoute()
	s.MustAdd("shop", "pod")
	must(t, hasRoute())
	if accepts := s.sh("cat /proc/sys/net/ipv6/conf/docker0/accept_ra"); accepts != "1\n" {
		t.Errorf("a link with no router has accept_ra %s", accepts)
	}

	// As an earlier release has left it.
	s.sh("echo 1 >/proc/sys/net/ipv6/conf/uplink/accept_ra; ip -6 route del default")
	s.startAgent()
	learnsRoute()
}
