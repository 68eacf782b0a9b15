//go:build cost

package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// These are "make bench-policies". They print what they measure, and assert only that the node works.

func TestCostOfRulesAfterARestart(t *testing.T) {
	for _, rules := range []int{1000, 4000, 8000} {
		for _, ports := range []int{1, rules} {
			var took [2]time.Duration
			for i, side := range []string{"ingress: [%s]", "policyTypes: [Egress], egress: [%s]"} {
				t.Run(fmt.Sprint(rules, "-", ports, "-", i), func(t *testing.T) { took[i] = restartUnder(t, side, []string{"from", "to"}[i], rules, ports) })
			}
			t.Logf("%d ipBlock rules with %d ports among them: traffic is back after %v for ingress and %v for egress, which is %.2f times that",
				rules, ports, took[0].Round(time.Millisecond), took[1].Round(time.Millisecond), float64(took[1])/float64(took[0]))
		}
	}
}

// restartUnder returns the median time from a start of the switch until two other pods have traffic.
func restartUnder(t *testing.T, side, peers string, rules, ports int) time.Duration {
	c := startKube(t, keys{})
	s, a, b := c.sites[0], c.run(1, "zoo", "a", ""), c.run(1, "zoo", "b", "")
	c.run(1, "shop", "subject", "")
	for first := 0; first < rules; first += 1000 {
		var some []string
		for i := first; i < first+1000; i++ {
			some = append(some, fmt.Sprintf("{%s: [{ipBlock: {cidr: 100.%d.%d.0/25}}], ports: [{port: %d}]}", peers, 64+i/256, i%256, 1000+i%ports))
		}
		c.policy("shop", fmt.Sprint("from-", first), "{"+fmt.Sprintf(side, strings.Join(some, ","))+"}")
	}
	c.sync()
	keepSending(t, a, b.Addr(v4), "stream")
	var rounds []time.Duration
	for range 3 {
		c.agents[0].wantStatus(true, "as it should be")
		s.kill(node.VSwitchd)
		b.ear.forget()
		start := time.Now()
		s.start(node.VSwitchd)
		b.ear.await("stream")
		rounds = append(rounds, time.Since(start))
	}
	return slices.Sorted(slices.Values(rounds))[1]
}

func TestCostOfPoliciesWithManyPeers(t *testing.T) {
	c := newKube(t, keys{"networkPolicy": "true"})
	c.run(1, "shop", "subject", "")
	for i := range 5000 {
		name := fmt.Sprint("pod", i)
		c.Put("pods", &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{Namespace: "bank", Name: name, UID: types.UID(name), Labels: map[string]string{"name": name}},
			Spec:       corev1.PodSpec{NodeName: "elsewhere"}, Status: corev1.PodStatus{PodIP: fmt.Sprintf("10.128.%d.%d", 3+i/250, 2+i%250)},
		})
	}
	for i := range 1000 {
		c.policy("shop", fmt.Sprint("policy", i), fmt.Sprintf(`{ingress: [{from: [{namespaceSelector: {matchLabels: {name: bank}}}], ports: [{port: %d}]}]}`, 1000+i))
	}
	c.startAgents()
	c.sites[0].restart(node.VSwitchd)
	c.sync()
	c.agents[0].wantStatus(true, "as it should be", "among the largest")
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", c.agents[0].pid))
	must(t, err)
	t.Logf("1,000 policies that each allow 5,000 pods: the agent's peak memory is %s", regexp.MustCompile(`VmHWM:\s*(.*)`).FindSubmatch(status)[1])
}

// A floodBench is a node on which a client and a server may talk, and a third pod may reach neither.
type floodBench struct {
	*kube
	client, server, flooder, other *kubePod
}

func newFloodBench(t *testing.T, k keys) floodBench {
	c := startKube(t, k)
	b := floodBench{c, c.run(1, "shop", "client", "app=web"), c.run(1, "bank", "server", "app=db"), c.run(1, "zoo", "flooder", ""), c.run(1, "zoo", "other", "")}
	c.webToDB()
	c.sync()
	c.agents[1].stop()
	return b
}

// connections returns how many the client opens in a second, one after another.
func (b floodBench) connections(over time.Duration) (rate float64) {
	to := netip.AddrPortFrom(b.server.Addr(v4), echoPort).String()
	must(b.t, b.client.Do(func() error {
		for start := time.Now(); time.Since(start) < over; rate += 1 / over.Seconds() {
			conn, err := net.DialTimeout("tcp", to, rig.Patience)
			if err != nil {
				return err
			}
			if _, err = conn.Read(make([]byte, 100)); errors.Join(err, conn.(*net.TCPConn).SetLinger(0), conn.Close()) != nil {
				return err
			}
		}
		return nil
	}))
	return rate
}

// flood sends SYNs from changing ports as fast as it can, until it is told to stop.
func (b floodBench) flood() (stop func() int) {
	var stopped atomic.Bool
	sent := make(chan int)
	go func() {
		n := 0
		_ = b.flooder.Do(func() error { // the count shows a failure
			fd, err := unix.Socket(unix.AF_INET, unix.SOCK_RAW, unix.IPPROTO_TCP)
			from, to := b.flooder.Addr(v4), b.server.Addr(v4)
			for ; err == nil && !stopped.Load(); n++ {
				syn := slices.Concat(u16(1024+n%60000), u16(80), make([]byte, 8), []byte{5 << 4, 2}, u16(1024), u16(0), u16(0))
				copy(syn[16:], checksum(from.AsSlice(), to.AsSlice(), u16(unix.IPPROTO_TCP), u16(len(syn)), syn))
				_ = unix.Sendto(fd, syn, 0, &unix.SockaddrInet4{Addr: to.As4()}) // a full queue is part of it
			}
			return errors.Join(err, unix.Close(fd))
		})
		sent <- n
	}()
	return func() int {
		stopped.Store(true)
		return <-sent
	}
}

func TestCostOfTheDropLog(t *testing.T) {
	const rounds, each = 9, time.Second
	benches := []floodBench{newFloodBench(t, keys{}), newFloodBench(t, keys{"logDrops": "false"})}
	logged := benches[0]
	agent, err := procfs.NewProc(logged.agents[0].pid)
	must(t, err)
	var calm, flooded []float64
	var cpu, took float64
	var packets int
	first, err := agent.Stat()
	must(t, err)
	for range rounds {
		var rates [2][2]float64
		slices.Reverse(benches)
		for _, b := range benches {
			before, _ := agent.Stat()
			arm := map[bool]int{false: 1}[b.kube == logged.kube]
			rates[arm][0] = b.connections(each)
			start, stop := time.Now(), b.flood()
			rates[arm][1] = b.connections(2 * each)
			if n := stop(); arm == 0 {
				after, _ := agent.Stat()
				packets, cpu, took = packets+n, cpu+after.CPUTime()-before.CPUTime(), took+time.Since(start).Seconds()
			}
		}
		calm, flooded = append(calm, rates[0][0]/rates[1][0]), append(flooded, rates[0][1]/rates[1][1])
	}
	stop := logged.flood()
	rig.Eventually(t, "another pod's denial", func() error { // the flood may crowd a packet out of the switch's queue
		if sendSYN(t, logged.other, netip.AddrPortFrom(logged.server.Addr(v4), 80), ""); !strings.Contains(logged.sites[0].drops(), "zoo/other") {
			return errors.New("it is not logged")
		}
		return nil
	})
	stop()
	last, err := agent.Stat()
	must(t, err)
	slices.Sort(calm)
	slices.Sort(flooded)
	t.Logf("connections a second, against the log off: %.2f (rounds %.2f); beside a flood: %.2f (rounds %.2f)", calm[rounds/2], calm, flooded[rounds/2], flooded)
	t.Logf("under %.0f packets a second the agent used %.3f of a core and grew by %.1f MB; the log has %s bytes", float64(packets)/took, cpu/took,
		float64(last.ResidentMemory()-first.ResidentMemory())/1e6, strings.TrimSpace(logged.sites[0].sh("cat /var/log/sluice/drops.jsonl* | wc -c")))
}
