//go:build cost

package ovs_test

import (
	"fmt"
	"os"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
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
