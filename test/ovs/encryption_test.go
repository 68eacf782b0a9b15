//go:build kernel

package ovs_test

import (
	"encoding/json"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/containernetworking/cni/pkg/types"
	"github.com/vishvananda/netlink"
	"golang.zx2c4.com/wireguard/wgctrl/wgtypes"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

const (
	keyFile = "/var/lib/sluice/wireguard.v1/sluice0.key"
	// device is that of sluice0, for a script.
	device = "$(basename /sys/class/net/slcw*)"
)

// newKey gives the node one as a person would, and returns its public half.
func (s *site) newKey() string {
	key, err := wgtypes.GeneratePrivateKey()
	must(s.t, err)
	s.sh(`mkdir -p $(dirname %s); printf '%s\r\n' >%[1]s`, keyFile, key)
	return key.PublicKey().String()
}

// encryptedPair starts two nodes that list each other with their keys.
func (l *lan) encryptedPair(underlay int, k keys, chained ...string) []*site {
	sites := []*site{l.join(1, true), l.join(2, true)}
	var peers []string
	for _, s := range sites {
		s.sh("echo 1 >/proc/sys/net/ipv4/conf/all/rp_filter") // as strict as a node can be
		peers = append(peers, fmt.Sprintf(`{"address": "%s", "otherAddress": "%s", "subnets": %s, "publicKey": %q}`,
			lanAddr(s.number, underlay), lanAddr(s.number, 1-underlay), subnetsOf(s.number), s.newKey()))
	}
	k["peers"], k["encryption"] = "["+strings.Join(peers, ",")+"]", `"wireguard"`
	return []*site{sites[0].wrapped(k, chained...), sites[1].wrapped(k, chained...)}
}

// heardNothing is for the wire. It takes one packet that is meant to be in the clear, to show that the ear works.
func (l *lan) heardNothing(wire *ear, s *site) {
	l.t.Helper()
	wire.await(sendUDP(l.t, s, netip.AddrPortFrom(lanAddr(outside, v4), probePort), "the node's own"))
	if wire.count("") != wire.count("the node's own") {
		wire.mu.Lock()
		defer wire.mu.Unlock()
		l.t.Errorf("these were in the clear: %v", wire.heard)
	}
}

// echoLabel has a label sent and echoed over TCP.
func echoLabel(t *testing.T, from host, to netip.AddrPort, label string) {
	t.Helper()
	s := connect(t, from, to)
	back := newEar(t, s)
	_, err := s.Write(labelled(label))
	must(t, err)
	back.await(label)
}

// forgeTunnel has a node send a plain VXLAN packet from its own address, as anyone on the wire could.
func forgeTunnel(t *testing.T, from *site, to netip.Addr, victim *rig.Pod, label string) {
	t.Helper()
	conn, err := dial(from, "udp", netip.AddrPortFrom(to, 4789))
	must(t, err)
	_, err = conn.Write(vxlan(0, udpFrame(gatewayMAC, macOf(victim), victim.Gateway(v4), victim.Addr(v4), label)))
	must(t, errors.Join(err, conn.Close()))
}

type encryptionStatus struct {
	Mode, PublicKey string
	Peers           []struct {
		Node, PublicKey string
		LastHandshake   time.Time
	}
}

func (a *agent) encryptionStatus() encryptionStatus {
	var status struct{ Encryption encryptionStatus }
	out, _ := a.ctl("status", "--json")
	must(a.site.t, json.NewDecoder(strings.NewReader(out)).Decode(&status))
	return status.Encryption
}

func TestEncryptionKeepsTheNetworkAsItWas(t *testing.T) {
	t.Parallel()
	for underlay, overhead := range []int{50 + 80, 70 + 80} {
		t.Run(lanAddr(1, underlay).String(), func(t *testing.T) {
			t.Parallel()
			l := newLAN(t)
			wire := overhear(t, l)
			sites := l.encryptedPair(underlay, keys{"tenants": tenants, "clusterCIDRs": clusterCIDRs, "masquerade": fmt.Sprint(underlay == v4)}, portmap)
			members := []member{sites[0].member("shop", "shop"), sites[1].member("shop", "shop"), sites[1].member("bank", "bank"), sites[0].member("bank", "bank")}
			near, far := members[0], members[1]
			public := sites[1].add(withCapability(sites[1].Pod("bank", "public"), "portMappings", echoOn8080))
			resolve(t, sites)
			serve(t, far, public, sites[1])
			for _, s := range sites {
				s.expose(near.Pod, far.Pod, members[2].Pod, members[3].Pod)
			}
			checkPolicy(t, members, direct, serviceOf)
			for _, f := range families {
				talk(t, near, far.Addr(f), near.Addr(f))
				talk(t, near, serviceOf(far.Addr(f)), near.Addr(f))
				talk(t, sites[0], far.Addr(f), near.Gateway(f))
				talkUDP(t, near, far.Addr(f), 4000)
				echoLabel(t, near, netip.AddrPortFrom(far.Addr(f), echoPort), "to a pod")
			}
			hostPort := netip.AddrPortFrom(lanAddr(2, underlay), 8080)
			for _, f := range families {
				echoLabel(t, near, netip.AddrPortFrom(lanAddr(2, f), hostPort.Port()), "to a hostPort")
				echoLabel(t, near, netip.AddrPortFrom(lanAddr(2, f), echoPort), "to the host network")
			}
			// With no entry in the tracker, the server's next packet makes it the client.
			client, server := pairOn(t, near, sites[1], netip.AddrPortFrom(hostPort.Addr(), 7000))
			if underlay == v6 { // and so nothing is masqueraded
				must(t, sites[0].Do(func() error { return netlink.ConntrackTableFlush(netlink.ConntrackTable) }))
			}
			must(t, say(server, client))
			_, err := client.Write(labelled("after a flush"))
			must(t, err)
			newEar(t, server).await("after a flush")
			l.heardNothing(wire, sites[0])

			// What comes in the clear is answered so, or a node could not reach an API server before it has a key.
			echoLabel(t, sites[0], hostPort, "between the nodes themselves")
			echoLabel(t, l, hostPort, "from the outside")
			for _, to := range []netip.Addr{far.Addr(v4), far.Addr(v6), members[3].Addr(v4)} {
				must(t, near.Do(func() error {
					routes, err := netlink.RouteGet(to.AsSlice())
					if err == nil && routes[0].MTU != lanMTU-overhead {
						t.Errorf("the pod's MTU to %s is %d, want %d", to, routes[0].MTU, lanMTU-overhead)
					}
					return err
				}))
			}
			a := sites[0].newAgent()
			a.wantStatus(true, "traffic to and from other nodes is encrypted", lanAddr(2, underlay).String()+" had its last handshake")
			trace := sites[0].Must(filepath.Join(rig.BinDir(), "sluicectl"), "trace", "--conf-dir", a.confDir,
				"--tunnel", "0xa,12:5c:00:00:00:01,00:00:00:00:00:01", far.Addr(v4).String(), near.Addr(v4).String())
			if !strings.Contains(trace, "gives the packet to the pod") {
				t.Errorf("trace: %s", trace)
			}
		})
	}
}

// No agent runs, so each fault lasts until the next ADD or install.
func TestEncryptionHoldsWhateverIsLost(t *testing.T) {
	t.Parallel()
	l := newLAN(t)
	sites := l.encryptedPair(v4, keys{"clusterCIDRs": clusterCIDRs})
	near, far := sites[0].member("shop", global), sites[1].member("shop", global)
	resolve(t, sites)
	wire, a := overhear(t, l), sites[0].newAgent()
	for _, harm := range []string{
		"true", "ip link delete " + device, "ip link set " + device + " down", "ip rule delete priority 92", "ip route delete 10.128.2.0/24; ip route delete fd00:128:2::/64",
		"ip route flush table $(ip rule list priority 92 | grep -o 'lookup [0-9]*' | cut -c8-)", "nft flush ruleset", "nft flush ruleset; ip link delete " + device,
	} {
		sites[0].sh("%s", harm)
		sites[0].expose(far.Pod)
		for _, to := range []netip.Addr{far.Addr(v4), far.Addr(v6), serviceOf(far.Addr(v4)), serviceOf(far.Addr(v6)), lanAddr(2, v4), lanAddr(2, v6)} {
			probe(t, near, to, "after "+strings.Fields(harm)[0])
		}
		if harm == "true" {
			probe(t, near, netip.MustParseAddr("10.128.3.2"), "after a node has joined")
		}
		forgeTunnel(t, sites[1], lanAddr(1, v4), near.Pod, forbidden)
		wire.await(forbidden)
		if harm != "true" {
			a.wantStatus(false)
		}
		a.start(rig.BinDir())
		awaitPing(t, near, far.Addr(v4))
		a.stop()
		near.ear.await(probe(t, far, near.Addr(v4), "repaired")...)
		if near.ear.heardNothingForbidden(); wire.count("after")+wire.count("repaired") > 0 || t.Failed() {
			t.Fatalf("after %q, the wire had %d of the pod's packets", harm, wire.count("after"))
		}
		near.ear.forget()
		wire.forget()
	}

	sites[0].sh("ip link delete %s", device)
	wantError(t, sites[0].Check(rig.Context(t), near.Pod), 0, "slcw")
	must(t, sites[0].MustAdd("shop", "next").Ping(rig.Context(t), far.Addr(v4)))
}

func TestEncryptionKeyFileThatIsLostOrDamaged(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"encryption": `"wireguard"`})
	p, a := s.MustAdd("shop", "pod"), s.newAgent()
	first := a.encryptionStatus().PublicKey
	stored := s.sh("test $(stat -c %%a %s) = 600; cat %[1]s", keyFile)
	if key, err := wgtypes.ParseKey(strings.TrimSpace(stored)); err != nil || key.PublicKey().String() != first {
		t.Fatalf("the file does not have the key of %s: %v", first, err)
	}
	if status, _ := a.ctl("status", "--json"); strings.Contains(status+s.sh("ovsdb-client dump; grep -r '' /run/sluice-ovs /var/log"), strings.TrimSpace(stored)) {
		t.Error("the private key is in more than its file")
	}

	s.sh("echo oops >%s", keyFile)
	a.start(rig.BinDir())
	a.awaitMetric("sluice_ovs_healthy 1")
	a.wantStatus(true, keyFile+" cannot be read", first)
	s.sh("grep oops %s; rm %[1]s", keyFile)
	rig.Eventually(t, "the key to be stored again", func() error {
		_, err := s.Run(t.Context(), "grep", "-F", strings.TrimSpace(stored), keyFile)
		return err
	})
	a.stop()

	s.del(p)
	a.install("--subnet", "10.128.1.0/24,fd00:128:1::/64", "--ovs-set", "encryption=wireguard")
	if out, err := a.ctl("uninstall"); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	s.sh("! ip link | grep slcw && ! test -e %s", keyFile)
}

// It is not parallel, since the whole guest is without the module meanwhile.
func TestEncryptionIsRefusedWithoutWireGuard(t *testing.T) {
	const refuse = "/tmp/no-wireguard" // see scripts/kernel/test.sh
	if _, err := os.Stat("/sys/module/wireguard"); err == nil {
		t.Fatal("the module is loaded already: run this first, by make test-kernel")
	}
	must(t, os.WriteFile(refuse, nil, 0o600))
	defer func() { must(t, os.Remove(refuse)) }()

	s := newSite(t, nil)
	pods, a := []*rig.Pod{s.MustAdd("shop", "a"), s.MustAdd("shop", "b")}, s.newAgent()
	if out, err := a.ctl("install", "--ovs", "--subnet", "10.128.1.0/24", "--ovs-set", "encryption=wireguard"); err == nil || !strings.Contains(out, "which this node's kernel lacks") {
		t.Errorf("install: %v: %s", err, out)
	}
	encrypted := s.wrapped(keys{"encryption": `"wireguard"`})
	wantError(t, encrypted.Add(rig.Context(t), s.Pod("shop", "c")), types.ErrInvalidNetworkConfig, "modprobe wireguard")
	a.configure(encrypted)
	s.Must("ovs-ofctl", "del-flows", "sluice0")
	a.start(rig.BinDir())
	a.awaitLog("which this node's kernel lacks")
	awaitPing(t, pods[0], pods[1].Addr(v4))
}
