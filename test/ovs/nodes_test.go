package ovs_test

import (
	"fmt"
	"strconv"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

const keyAnnotation = "sluice-cni.github.io/wireguard-key"

func nodeObject(number int, key string) *corev1.Node {
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{Name: fmt.Sprint("node", number), CreationTimestamp: metav1.Unix(2, 0), Annotations: map[string]string{keyAnnotation: key}},
		Spec:       corev1.NodeSpec{PodCIDRs: []string{fmt.Sprintf("10.128.%d.0/24", number), fmt.Sprintf("fd00:128:%d::/64", number)}},
		Status: corev1.NodeStatus{Addresses: []corev1.NodeAddress{
			{Type: corev1.NodeInternalIP, Address: lanAddr(number, v4).String()}, {Type: corev1.NodeInternalIP, Address: lanAddr(number, v6).String()},
		}},
	}
}

// startWithNodes has the agents learn their peers from the API.
func startWithNodes(t *testing.T, encryption string) *kube {
	c := newKube(t, keys{})
	for i, s := range c.sites {
		c.Put("nodes", nodeObject(s.number, ""))
		c.configure(i, encryption)
	}
	c.startAgents()
	resolve(t, c.sites)
	return c
}

func (c *kube) configure(i int, encryption string) {
	c.sites[i] = c.sites[i].wrapped(keys{"clusterCIDRs": clusterCIDRs, "networkPolicy": "true", "encryption": strconv.Quote(encryption)})
	c.agents[i].configure(c.sites[i])
}

// awaitStatus waits for one that has no difference, and says so much.
func (a *agent) awaitStatus(phrases ...string) {
	a.site.t.Helper()
	rig.Eventually(a.site.t, fmt.Sprint("the status ", phrases), func() error {
		out, err := a.ctl("status")
		for _, phrase := range append(phrases, "as it should be") {
			if !strings.Contains(out, phrase) {
				return fmt.Errorf("%w: %s", err, out)
			}
		}
		return nil
	})
}

func TestNodesThatJoinAreNoRepair(t *testing.T) {
	t.Parallel()
	c := newKube(t, keys{})
	for i, s := range c.sites {
		c.Put("nodes", nodeObject(s.number, ""))
		c.configure(i, "off")
		c.agents[i].start(rig.BinDir())
		c.agents[i].awaitLog("set up the Open vSwitch network")
	}
	c.sync()
	resolve(t, c.sites)
	awaitPing(t, c.run(1, "shop", "near", ""), c.run(2, "shop", "far", "").Addr(v4))
	for _, a := range c.agents {
		if a.awaitStatus(); strings.Contains(a.said(), "repaired") {
			t.Error("the log of a new node tells of a repair")
		}
	}
}
