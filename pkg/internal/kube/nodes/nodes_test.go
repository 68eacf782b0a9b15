package nodes

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"net/netip"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	fake "k8s.io/client-go/tools/cache/testing"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A fixture is a cluster, and the network of its node "self". Tests on a real
// API server and switch are in test/e2e.
type fixture struct {
	log strings.Builder
	*fake.FakeControllerSource
	t       *testing.T
	watcher *Watcher

	mu      sync.Mutex
	peers   map[string]model.Peer
	touched []string
	blocked bool // something is in the way of every peer
}

func (f *fixture) set(changes map[string]model.Peer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for name, p := range changes {
		if f.peers[name], f.touched = p, append(f.touched, name); !p.Address.IsValid() {
			delete(f.peers, name)
		}
	}
}

func (f *fixture) change(do func()) {
	f.mu.Lock()
	defer f.mu.Unlock()
	do()
}

func node(name, address string, subnets ...string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: name},
		Spec:       corev1.NodeSpec{PodCIDRs: subnets},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeExternalIP, Address: "203.0.113.1"}, {Type: corev1.NodeInternalIP, Address: address},
		}},
	}
}

func inBubble(t *testing.T, test func(f *fixture)) {
	synctest.Test(t, func(t *testing.T) {
		f := &fixture{FakeControllerSource: fake.NewFakeControllerSource(), t: t, peers: map[string]model.Peer{}}
		f.watcher = New(f.FakeControllerSource, "self")
		var running sync.WaitGroup
		running.Go(func() { f.watcher.Run(t.Context()) })
		// The informer must end first: one that asks a source which has shut down waits for ever.
		t.Cleanup(func() {
			running.Wait()
			f.Shutdown()
		})
		test(f)
	})
}

func (f *fixture) keep() {
	own := ovsconfig.Addressing{Subnets: []netip.Prefix{netip.MustParsePrefix("10.0.0.0/24")}}
	check := func(p model.Peer) error {
		if p.Address == netip.MustParseAddr("192.0.2.1") { // the node's own
			return nil
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		if f.blocked {
			return errors.New("blocked")
		}
		return own.CheckPeer(p)
	}
	go (&PeerSyncer{Nodes: f.watcher, Set: f.set, Check: check, Log: slog.New(slog.NewTextHandler(&f.log, nil))}).Run(f.t.Context())
}

// expect lets time pass, then checks the peers and which have been written since it last did.
func (f *fixture) expect(wait time.Duration, touched string, peers ...string) {
	f.t.Helper()
	time.Sleep(wait)
	f.mu.Lock()
	defer f.mu.Unlock()
	var got []string
	for _, name := range slices.Sorted(maps.Keys(f.peers)) {
		got = append(got, fmt.Sprintf("%s {%s %v}", name, f.peers[name].Address, f.peers[name].Subnets))
	}
	if diff := cmp.Diff(peers, got); diff != "" {
		f.t.Errorf("peers (-want +got):\n%s", diff)
	}
	if slices.Sort(f.touched); strings.Join(f.touched, " ") != touched {
		f.t.Errorf("written: %q, want %q", f.touched, touched)
	}
	f.touched = nil
}

const (
	self  = "self {192.0.2.1 [10.0.0.0/24]}"
	peerA = "a {192.0.2.2 [10.0.1.0/24]}"
	peerB = "b {192.0.2.3 [10.0.2.0/24 fd00:2::/64]}"
)

func TestOnlyWhatChangedIsWritten(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Add(node("self", "192.0.2.1", "10.0.0.0/24"))
		f.Add(node("a", "192.0.2.2", "10.0.1.0/24"))
		f.Add(node("b", "192.0.2.3"))
		f.keep()
		f.expect(time.Second, "a b self", peerA, self)

		f.Modify(node("b", "192.0.2.3", "10.0.2.0/24", "fd00:2::/64"))
		f.Modify(node("a", "192.0.2.2", "10.0.1.0/24"))
		f.expect(time.Second, "b", peerA, peerB, self)
		f.expect(3*recheck, "", peerA, peerB, self)

		f.Modify(node("a", "192.0.2.9", "10.0.1.0/24"))
		f.Delete(node("b", ""))
		f.expect(time.Second, "a b", "a {192.0.2.9 [10.0.1.0/24]}", self)
	})
}

func TestBadNodesAreLeftOutAndTriedAgain(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Add(node("a", "192.0.2.2", "10.0.1.0/24"))
		f.Add(node("overlaps", "192.0.2.4", "10.0.0.0/16"))
		f.keep()
		f.expect(time.Second, "a overlaps", peerA)
		f.change(func() { f.blocked = true })
		f.Add(node("b", "192.0.2.3", "10.0.2.0/24", "fd00:2::/64"))
		f.expect(3*recheck, "b", peerA)
		f.change(func() { f.blocked = false })
		f.expect(recheck, "b", peerA, peerB)
	})
}

func TestANodeWithNoInternalIP(t *testing.T) {
	inBubble(t, func(f *fixture) {
		outer, nowhere := node("outer", "", "10.0.1.0/24"), node("nowhere", "", "10.0.2.0/24")
		nowhere.Status.Addresses = nil
		f.Add(outer)
		f.Add(nowhere)
		f.keep()
		f.expect(time.Second, "nowhere outer", "outer {203.0.113.1 [10.0.1.0/24]}")
		if !strings.Contains(f.log.String(), "--node-ip") {
			f.t.Errorf("the log has %q", &f.log)
		}
	})
}

func TestOwnSubnets(t *testing.T) {
	inBubble(t, func(f *fixture) {
		f.Add(node("self", "192.0.2.1"))
		if _, err := f.watcher.Subnets(); err == nil {
			t.Error("there are subnets before the Nodes are listed")
		}
		<-f.watcher.SubnetsChanged()
		time.Sleep(time.Second)
		if _, err := f.watcher.Subnets(); err == nil || !strings.Contains(err.Error(), "--allocate-node-cidrs") {
			t.Errorf("got %v, want advice on allocating subnets", err)
		}
		f.Modify(node("self", "192.0.2.1", "10.0.0.0/24"))
		time.Sleep(time.Second)
		<-f.watcher.SubnetsChanged()
		if got, err := f.watcher.Subnets(); fmt.Sprint(got) != "[10.0.0.0/24]" {
			t.Errorf("got %v, %v", got, err)
		}
	})
}
