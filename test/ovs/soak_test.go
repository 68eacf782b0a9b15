package ovs_test

import (
	"flag"
	"fmt"
	"maps"
	"math/rand/v2"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

var (
	soakCalls = flag.Int("soak.calls", 1500, "how many CNI calls TestSoak makes")
	soakSeed  = flag.Uint64("soak.seed", 1, "the seed of its history")
)

// The subnet has 13 addresses. Two are for pods that stay, and the rest are reused all the time.
const soakSubnets, soakPods = `["10.128.1.0/28", "fd00:128:1::/64"]`, 11

var soakTenants = []string{"shop", "bank"}

// A soak is a history of calls in rounds. Those of a round run at once, some beside an upset.
type soak struct {
	*site
	random  *rand.Rand
	configs []*site
	current int   // the config in the agent's folder
	deck    []int // the kinds of upset that are still to come before any repeats
	agent   *agent
	anchors []member // one of each tenant
	pods    []*soakPod
	base    int // how many traces the anchors leave

	mu     sync.Mutex
	owners map[netip.Addr]string
	counts map[string]int
	calls  int
}

type soakPod struct {
	member
	tenantIndex, lives int
	running            bool
}

func (p *soakPod) othersLabel() string { return "of " + soakTenants[1-p.tenantIndex] }

// TestSoak checks all along that no address is shared, no first packet is lost,
// no packet crosses tenants, and nothing is left. The seed fixes the history,
// though not how the calls of a round interleave.
func TestSoak(t *testing.T) {
	k := newSoak(t)
	defer k.showSwitchLog()
	start := time.Now()
	for round := 0; k.calls < *soakCalls && !t.Failed(); round++ {
		upset := k.pickUpset()
		k.runRound(upset)
		if upset.do != nil || round%20 == 0 {
			k.checkAll()
		}
		if round%20 == 0 {
			k.sh("rm -rf /run/old; cp -a /run/sluice-ovs /run/old")
		}
	}
	for _, p := range k.pods {
		must(t, k.remove(k.site, p, true))
	}
	k.checkAll()
	t.Logf("seed %d: %d calls in %v", *soakSeed, k.calls, time.Since(start).Round(time.Second))
	for _, what := range slices.Sorted(maps.Keys(k.counts)) {
		t.Logf("%7d %s", k.counts[what], what)
	}
}

func newSoak(t *testing.T) *soak {
	k := &soak{site: newNode(t, 1), random: rand.New(rand.NewPCG(*soakSeed, 0)), owners: map[netip.Addr]string{}, counts: map[string]int{}}
	for _, changes := range []keys{
		{"tenants": `[{"id": 10, "namespaces": ["shop"]}, {"id": 20, "namespaces": ["bank"]}]`},
		{"tenants": `[{"id": 20, "namespaces": ["shop"]}, {"id": 30, "namespaces": ["bank"]}]`, "masquerade": "false"},
		{"tenants": `[{"id": 10, "namespaces": ["bank"]}]`, "mtu": "1400", "clusterCIDRs": clusterCIDRs},
	} {
		changes["subnets"] = soakSubnets
		k.configs = append(k.configs, k.wrapped(changes))
	}
	k.site = k.configs[0]
	k.agent = k.startAgent()
	for _, tenant := range soakTenants {
		k.anchors = append(k.anchors, k.member(tenant, tenant))
		must(t, k.own(k.anchors[len(k.anchors)-1].Pod))
	}
	k.base = len(k.traces())
	for i := range soakPods {
		p := k.Pod(soakTenants[i%2], fmt.Sprint("pod", i))
		k.pods = append(k.pods, &soakPod{member: member{p, soakTenants[i%2], overhear(t, p)}, tenantIndex: i % 2})
	}
	for _, anchor := range k.anchors {
		k.sweep(anchor)
	}
	return k
}

// sweep has a pod send to every address in turn until the test ends, so that any
// moment in which a packet could cross tenants is likely to see one.
func (k *soak) sweep(from member) {
	var conn *net.UDPConn
	must(k.t, from.Do(func() (err error) {
		conn, err = net.ListenUDP("udp", nil)
		return err
	}))
	go func() {
		defer func() { _ = conn.Close() }()
		for i := 0; k.t.Context().Err() == nil; i++ {
			to := from.Gateway(i % 2).AsSlice()
			to[len(to)-1] = byte(2 + i%13)
			_, _ = conn.WriteToUDP(labelled("of "+from.tenant), &net.UDPAddr{IP: to, Port: probePort})
			time.Sleep(2 * time.Millisecond)
		}
	}()
}

// An upset happens while the calls of a round run.
type upset struct {
	name string
	do   func()
	// cutsOff is true if the bridge passes no packets until it is repaired.
	cutsOff bool
}

func (k *soak) pickUpset() upset {
	all := []upset{
		{"restarts of ovs-vswitchd", func() { k.restart(node.VSwitchd) }, true},
		{"restarts of ovsdb-server", func() { k.restart(node.OVSDBServer) }, false},
		{"restarts of the agent", func() { k.agent.stop(); k.agent.start(rig.BinDir()) }, false},
		{"losses of the state folder", func() { _ = os.RemoveAll(k.Path("/run/sluice-ovs")) }, false}, // a call may be making it anew
		{"restarts of ovs-vswitchd during its repair", k.restartTwice, true},
		{"returns of an old state folder", k.restoreOldState, false},
		{"damaged files", k.damageAFile, false},
		{"changes of config", func() { k.current = (k.current + 1) % len(k.configs); k.agent.configure(k.configs[k.current]) }, false},
	}
	if k.random.IntN(7) > 0 {
		return upset{}
	}
	if len(k.deck) == 0 { // so that even a short run has every kind
		k.deck = k.random.Perm(len(all))
	}
	pick := k.deck[0]
	k.deck = k.deck[1:]
	return all[pick]
}

func (k *soak) restartTwice() {
	k.restart(node.VSwitchd)
	time.Sleep(time.Duration(k.random.IntN(200)) * time.Millisecond)
	k.restart(node.VSwitchd)
}

// These two go on if a call has just removed a file, or is making one anew.

func (k *soak) restoreOldState() { k.sh("cp -a /run/old/. /run/sluice-ovs 2>&1 || true") }

func (k *soak) damageAFile() {
	k.sh(`set -- $(find /run/sluice-ovs -type f -size +0 | sort); shift $((%d %% $#)); printf X | dd of="$1" bs=1 seek=%d conv=notrunc,nocreat 2>&1 || true`,
		k.random.IntN(1000), k.random.IntN(64))
}

// A plan is the random choices for one call. Which verb it is depends on whether the pod runs.
type plan struct {
	config        *site
	killAfter     time.Duration
	check, sameID bool
}

func (k *soak) pickPlan() plan {
	p := plan{config: k.configs[k.current], check: k.random.IntN(3) == 0, sameID: k.random.IntN(4) == 0}
	if k.random.IntN(8) == 0 { // a caller that has kept an older one
		p.config = k.configs[k.random.IntN(len(k.configs))]
	}
	if k.random.IntN(10) == 0 {
		p.killAfter = time.Duration(1+k.random.IntN(60_000)) * time.Microsecond
	}
	return p
}

func (k *soak) runRound(u upset) {
	var calls sync.WaitGroup
	for _, p := range k.pods {
		plans := make([]plan, k.random.IntN(5))
		for i := range plans {
			plans[i] = k.pickPlan()
		}
		calls.Go(func() {
			for _, next := range plans {
				if err := k.step(p, next, u); err != nil {
					k.t.Errorf("%s after %d calls, beside %q: %v", p.Runtime.ContainerID, k.count("failures"), u.name, err)
					return
				}
			}
		})
	}
	if u.do != nil {
		time.Sleep(time.Duration(k.random.IntN(40)) * time.Millisecond)
		u.do()
		k.count(u.name)
	}
	calls.Wait()
}

// count returns the number of calls so far.
func (k *soak) count(what string) int {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.counts[what]++; slices.Contains([]string{"ADDs", "DELs", "CHECKs"}, what) {
		k.calls++
	}
	return k.calls
}

// showSwitchLog helps with a failure that came from the switch.
func (k *soak) showSwitchLog() {
	if k.t.Failed() {
		log, _ := os.ReadFile(k.Path("/var/log/ovs-vswitchd.log"))
		k.t.Logf("the log of ovs-vswitchd ends:\n%s", log[max(0, len(log)-4000):])
	}
}
