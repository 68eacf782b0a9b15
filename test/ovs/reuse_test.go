package ovs_test

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// keepSending sends a labelled datagram about every millisecond until the test ends.
func keepSending(t *testing.T, from host, to netip.Addr, label string) {
	t.Helper()
	conn, err := dial(from, "udp", netip.AddrPortFrom(to, probePort))
	must(t, err)
	go func() {
		defer func() { _ = conn.Close() }()
		for t.Context().Err() == nil {
			_, _ = conn.Write(labelled(label)) // fails after each ICMP error
			time.Sleep(time.Millisecond)
		}
	}()
}

// The subnet has one free address, which two tenants take in turn.
func TestReuseOfAnAddressAndPort(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(keys{"tenants": tenants, "subnets": `["10.128.1.0/29", "fd00:128:1::/64"]`})
	names := []string{"shop", "bank"}
	peers := []*rig.Pod{s.MustAdd("shop", "shop"), s.MustAdd("bank", "bank")}
	s.MustAdd("stray", "filler1")
	s.MustAdd("stray", "filler2")
	addrs := []netip.Addr{netip.MustParseAddr("10.128.1.6"), netip.MustParseAddr("fd00:128:1::6")}
	for i, peer := range peers {
		for _, addr := range addrs {
			keepSending(t, peer, addr, "stream of "+names[i])
		}
	}
	before := s.traces()
	rounds := 200
	if !userspace { // which is emulated
		rounds = 24
	}
	for round := range rounds {
		if !t.Run(fmt.Sprint(round), func(t *testing.T) {
			s, own, other := s.in(t), round%2, 1-round%2
			p := s.Pod(names[own], fmt.Sprint("pod", round))
			e := overhear(t, p)
			if s.add(p); p.Addr(v4) != addrs[v4] || p.Addr(v6) != addrs[v6] {
				t.Fatalf("the pod got %v, want %v", p.Result.IPs, addrs)
			}
			f := round / 2 % 2
			first := sendUDP(t, peers[own], netip.AddrPortFrom(addrs[f], probePort), "first")
			must(t, p.Ping(rig.Context(t), peers[own].Addr(1-f)))
			e.await(first, "stream of "+names[own])
			s.del(p)
			if n := e.count("stream of " + names[other]); n > 0 {
				t.Errorf("%d packets came from the other tenant", n)
			}
			must(t, p.Remove())
		}) {
			return
		}
	}
	s.wantTraces(before)
}

func TestAddressesAreReusedLeastRecentlyFreedFirst(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/29"]`})
	pods := s.pods("shop", "old", 4)
	for _, p := range pods {
		s.add(p)
	}
	want := []string{"10.128.1.6 0a:5c:0a:80:01:06"} // never used
	for _, i := range []int{2, 0, 3} {
		s.del(pods[i])
		want = append(want, fmt.Sprint(pods[i].Addr(v4), macOf(pods[i])))
	}
	for i, p := range s.pods("shop", "new", len(want)) {
		if got := fmt.Sprint(s.add(p).Addr(v4), macOf(p)); got != want[i] {
			t.Errorf("new pod %d got %s, want %s", i, got, want[i])
		}
	}
}

// awaitsRevalidation adds a pod, and reports whether its ADD waited for the datapath once it had its port.
func (s *site) awaitsRevalidation(p *rig.Pod) bool {
	s.t.Helper()
	_, after := s.revalidations(p)
	return after
}

// revalidations adds a pod, and reports whether its ADD waited for the datapath before it had its port, and after.
func (s *site) revalidations(p *rig.Pod) (before, after bool) {
	s.t.Helper()
	until, since, _ := strings.Cut(s.switchLog(func() { s.add(p) }), "added interface "+vethOf(p))
	return strings.Contains(until, revalidation), strings.Contains(since, revalidation)
}

// awaitSh runs a script in the node until it succeeds.
func (s *site) awaitSh(what, script string) {
	s.t.Helper()
	rig.Eventually(s.t, what, func() error {
		_, err := s.Run(s.t.Context(), "sh", "-ec", script)
		return err
	})
}

const revalidation = "revalidator/wait"

// switchLog returns what the switch logs during f, with the commands that it gets.
func (s *site) switchLog(f func()) string {
	s.t.Helper()
	const log = "/var/log/ovs-vswitchd.log"
	s.Must("ovs-appctl", "vlog/set", "unixctl:file:dbg")
	earlier := len(s.Must("cat", log))
	f()
	end := fmt.Sprint("end-of-", earlier)
	_, _ = s.Run(s.t.Context(), "ovs-appctl", end) // no such command. The log is written in order, but in the background
	s.awaitSh("the log", "grep -q 'request "+end+"' "+log)
	return s.Must("cat", log)[earlier:]
}

// The datapath also caches the drop of a packet to an address that has never had an owner.
func TestADDOutwaitsTheDropsCachedForItsAddress(t *testing.T) {
	t.Parallel()
	for _, address := range []string{"10.128.1.4", "fd00:128:1::4"} {
		t.Run(address, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, nil)
			sender := s.MustAdd("shop", "sender")
			keepSending(t, sender, netip.MustParseAddr(address), "early")
			s.awaitSh("a cached drop", "ovs-appctl dpif/dump-flows sluice0 | grep -q 'dst="+address+".*actions:drop'")
			if s.awaitsRevalidation(s.Pod("shop", "third")) {
				t.Error("an ADD waited though nothing was sent to its address")
			}
			if !s.awaitsRevalidation(s.Pod("shop", "fourth")) {
				t.Error("the ADD did not wait for revalidation")
			}
			s.newAgent().wantStatus(true, "as it should be")
		})
	}
}

// A DEL that the switch keeps waiting leaves the flush to the next ADD, so on a busy machine this takes some tries.
func TestADDOutwaitsEachDepartureAtMostOnce(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	pods := s.pods("shop", "old", 3)
	atOnce(t, pods, func(p *rig.Pod) error { return s.Add(rig.Context(t), p) })
	s.Must("ip", "link", "delete", vethOf(pods[0])) // too soon for its DEL to flush
	s.del(pods[0])
	if strings.Contains(s.switchLog(func() { s.del(pods[2]) }), revalidation) {
		t.Error("a DEL flushed, though the next ADD has to anyway")
	}
	if before, after := s.revalidations(s.Pod("shop", "first")); !before || after {
		t.Errorf("after a DEL that did not flush, an ADD must do so before it has its port; before: %t, after: %t", before, after)
	}
	if before, after := s.revalidations(s.Pod("shop", "second")); before || after {
		t.Error("a second ADD flushed for the same DEL")
	}
	if !userspace { // which is emulated, and too slow for any DEL to flush
		return
	}
	old, tries := pods[1], 0
	rig.Eventually(t, "a DEL that flushes for itself", func() error {
		s.del(old)
		tries++
		old = s.Pod("shop", fmt.Sprint("new", tries))
		if before, after := s.revalidations(old); before || after {
			return errors.New("the next ADD did")
		}
		return nil
	})
}

// A DEL does not wait for that. The soak sees the packets that go astray without it, but only when the switch lags.
func TestADDOutwaitsTheLastPortOfItsNumber(t *testing.T) {
	t.Parallel()
	s := newSite(t, keys{"subnets": `["10.128.1.0/30"]`})
	s.del(s.MustAdd("shop", "old"))
	asked := func() string { return s.Must("ovs-vsctl", "get", "Open_vSwitch", ".", "next_cfg") }
	before := asked()
	if s.MustAdd("bank", "next"); asked() == before {
		t.Error("the ADD did not wait for the switch to act on OVSDB")
	}
}

func TestRepairFlushesBeforeItPutsAPortBack(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	gone, kept := s.MustAdd("shop", "gone"), s.MustAdd("shop", "kept")
	s.Must("ip", "link", "delete", vethOf(gone)) // too soon for its DEL to flush
	s.del(gone)
	s.Must("ovs-vsctl", "del-port", vethOf(kept))
	log := s.switchLog(func() { s.startAgent().awaitMetric("sluice_ovs_healthy 1") })
	if until, _, added := strings.Cut(log, "added interface "+vethOf(kept)); !added || !strings.Contains(until, revalidation) {
		t.Errorf("the switch logged:\n%s", log)
	}
}

// A repair gives an ADD under way its port before its flows, so the datapath may have cached a drop for it.
func TestADDOutwaitsAPortThatARepairGaveIt(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	s.MustAdd("shop", "first")
	call := s.begin("ADD", s.Pod("shop", "held"))
	for !strings.Contains(s.sh("ip -n held -br link show up"), "eth0") {
		if !call.advance(1) {
			t.Fatal("the ADD ended with no veth")
		}
	}
	s.Must("nft", "flush ruleset")
	s.MustAdd("shop", "repairer")
	if ports := s.Must("ovs-vsctl", "list-ports", "sluice0"); strings.Count(ports, "slcv") != 3 {
		t.Fatalf("the repair did not add the port:\n%s", ports)
	}
	if !strings.Contains(s.switchLog(func() { must(t, call.finish()) }), revalidation) {
		t.Error("the ADD did not wait for revalidation")
	}
}

func TestDELLeavesNoFlushThatItCannotRecord(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	s.sh("mkdir -p /run/sluice-ovs; mount -t tmpfs -o size=256k state /run/sluice-ovs")
	p := s.MustAdd("shop", "pod")
	s.sh("cd /run/sluice-ovs; rm sluice0/locks.v1; ! cat /dev/zero >filler")
	if !strings.Contains(s.switchLog(func() { s.del(p) }), revalidation) {
		t.Error("on a full disk, a DEL did not flush")
	}
}

// Until the flush, what is cached for the last owner may still make connections.
func TestADDFlushesBeforeItDeletesTheLastOwnersConnections(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).wrapped(keys{"subnets": `["10.128.1.0/30"]`})
	last := s.MustAdd("shop", "last")
	s.Must("ip", "link", "delete", vethOf(last))
	s.del(last)
	s.MustAdd("shop", "next")
	var steps []string
	for _, step := range s.Records()[2].Steps {
		steps = append(steps, step.Name)
	}
	if flush := slices.Index(steps, "revalidation"); flush < 0 || slices.Index(steps, "conntrack") < flush {
		t.Errorf("its steps are %v", steps)
	}
}

// Three DELs that wait for their IPAM plugin make any other part of a burst.
func TestADDOutwaitsABurstOfDELs(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(keys{"subnets": "", "ipam": `{"type": "puppet"}`, "on": `{
		"DEL": {"shell": "touch /run/leaving-$CNI_CONTAINERID; while test -e /run/hold-$CNI_CONTAINERID; do sleep 0.2; done"},
		"ADD": {"shell": "echo '{\"cniVersion\": \"1.1.0\", \"ips\": [{\"address\": \"10.128.1.1'${CNI_CONTAINERID#pod}'/24\"}]}'"}}`})
	s.sh("mkdir -p %s; touch %s /run/hold-pod0 /run/hold-pod1 /run/hold-pod2", script.Dir, script.History)
	pods := s.pods("shop", "pod", 8)
	for _, p := range pods[:6] {
		s.add(p)
	}
	var held errgroup.Group
	for _, p := range pods[:3] {
		held.Go(func() error { return s.Del(t.Context(), p) })
		s.awaitSh("a DEL to wait", "test -e /run/leaving-"+p.Runtime.ContainerID)
	}
	flushes := func(p *rig.Pod) bool { return strings.Contains(s.switchLog(func() { s.del(p) }), revalidation) }

	if flushes(pods[3]) {
		t.Error("a DEL of a burst flushed for itself")
	}
	if before, _ := s.revalidations(pods[6]); !before {
		t.Error("the next ADD did not flush before it had its port")
	}

	s.Must("ovs-vsctl", "add-br", "other", "--", "set", "bridge", "other", "datapath_type="+datapath)
	if !flushes(pods[4]) {
		t.Error("a DEL did not flush, though another bridge could take its port")
	}
	s.Must("ovs-vsctl", "del-br", "other")

	s.signal(node.VSwitchd, "STOP")
	held.Go(func() error { return s.Add(t.Context(), pods[7]) })
	s.awaitSh("the ADD to have its slot, and to let go of the table", `grep -q pod7 /run/sluice-ovs/sluice0/pods.v1/*; ! grep -qs 'WRITE.* 0 0$' /proc/[0-9]*/fdinfo/*`)
	add := s.sh("grep -lsz CNI_COMMAND=ADD /proc/[0-9]*/environ | cut -d / -f 3 | xargs")
	s.sh("kill -STOP %s", add)
	s.signal(node.VSwitchd, "CONT")
	if !flushes(pods[5]) {
		t.Error("a DEL did not flush, though an ADD under way could take its port")
	}
	s.sh("rm /run/hold-*; kill -CONT %s", add)
	must(t, held.Wait())
}

// The next pod may get the datapath's number for this port, and its ADD does not wait for this drop to go.
func TestADDOutwaitsNoDropForAnotherPodsMAC(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	p := s.MustAdd("shop", "leaving")
	s.Must("ovs-ofctl", "del-flows", "sluice0", "table=0,in_port=32768")
	keepSending(t, p, p.Gateway(v4), "late")
	s.awaitSh("a cached drop for that MAC alone", "ovs-appctl dpif/dump-flows sluice0 | grep -q 'eth(src=0a:5c:0a:80:01:02).*actions:drop'")
}

// The datapath keeps a flow to a pod that has gone, as a drop, until it has been
// idle for 10 s. Whether that costs the next owner a packet is a race of
// microseconds, so this looks at what prevents it.
func TestADDOutwaitsWhatWasCachedForAnEarlierOwner(t *testing.T) {
	t.Parallel()
	for name, leave := range map[string]func(*site, *rig.Pod){
		"vanished": func(s *site, p *rig.Pod) { s.Must("ip", "link", "delete", p.Result.Interfaces[0].Name) },
		"forgotten": func(s *site, p *rig.Pod) {
			s.del(p)
			s.sh("rm -r /run/sluice-ovs")
		},
		"deleted": (*site).del,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, keys{"subnets": `["10.128.1.0/30"]`})
			old, next := s.MustAdd("shop", "old"), s.Pod("shop", "next")
			if leave(s, old); !s.awaitsRevalidation(next) {
				t.Error("the ADD did not wait for revalidation once it had its port")
			}
		})
	}
}
