//go:build e2e

package e2e

import (
	"errors"
	"fmt"
	"strings"
	"testing"
)

// These stay for all later steps, which show that they hold through each outage. They leave other nodes' own probes alone.
const keepIntruderOut = `
apiVersion: v1
kind: List
items:
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {namespace: shop, name: not-the-intruder}
  spec: &spec
    podSelector: {}
    ingress:
    - from: [{ipBlock: {cidr: 10.128.0.1/32}}, {ipBlock: {cidr: 10.128.1.1/32}}, {ipBlock: {cidr: 10.128.2.1/32}}]
    - from:
      - namespaceSelector: {}
        podSelector: {matchExpressions: [{key: name, operator: NotIn, values: [intruder]}]}
      ports: [{port: 8080}, {port: 8080, protocol: UDP}]
- apiVersion: networking.k8s.io/v1
  kind: NetworkPolicy
  metadata: {namespace: shop-test, name: not-the-intruder}
  spec: *spec
`

func (c *ovsCluster) closeToIntruder(t *testing.T) {
	c.intruder = &pod{namespace: "shop", name: "intruder", node: c.b}
	run(t, c.Cluster, c.intruder)
	c.intruder.reaches(t, c.near.addr(), c.near)
	_, err := c.TryKubectl(keepIntruderOut, "apply", "-f", "-")
	must(t, err)
	await(t, "the policies", c.policiesHold)
}

func (c *ovsCluster) policies(t *testing.T) {
	c.closeToIntruder(t)
	c.client.reaches(t, c.farService, c.far)
	must(t, metricExceeds(c.a, `sluice_dropped_packets_total{reason="ingress"}`, 0))
	must(t, metricExceeds(c.a, "sluice_policy_apply_duration_seconds_count", 0))
	c.a.Sh(t, `grep -q '"networkPolicy": true' `+ourConfig)

	var ports []string
	for port := range 10_001 {
		ports = append(ports, fmt.Sprintf(`{"port": %d}`, 1+port))
	}
	must(t, c.Create("/apis/networking.k8s.io/v1/namespaces/bank/networkpolicies",
		`{"metadata": {"name": "huge"}, "spec": {"podSelector": {"matchLabels": {"name": "nobody"}}, "ingress": [{"ports": [`+strings.Join(ports, ",")+`]}]}}`))
	await(t, "one Event for the policy", func() error {
		events := c.Kubectl(t, "get", "events", "-n", "bank", "--field-selector", "involvedObject.kind=NetworkPolicy", "-o", "jsonpath={.items[*].message}")
		if strings.Count(events, "the limit is 10000") != 1 {
			return fmt.Errorf("it has %q", events)
		}
		return nil
	})
	c.Kubectl(t, "delete", "networkpolicy", "-n", "bank", "huge")
}

func (c *ovsCluster) policiesHold() error {
	return errors.Join(c.intruder.isDenied(c.near.addr()), c.intruder.isDenied(c.farService))
}

func (c *ovsCluster) wantWhy(t *testing.T, question string, status int, phrases ...string) {
	t.Helper()
	stdout, stderr := sluicectl(t, c.Cluster, status, strings.Fields("why "+question)...)
	out := stdout + stderr
	t.Logf("why %s\n%s", question, out)
	wantWords(t, strings.Join(strings.Fields(out), " "), phrases...)
}

func (c *ovsCluster) why(t *testing.T) {
	const passes, fails = "The connection would pass.", "The connection would not pass."
	c.wantWhy(t, "shop/client shop-test/far:8080", 0, passes, "both in tenant 10", "no NetworkPolicy isolates shop/client for egress",
		"ingress rule 2 of NetworkPolicy shop-test/not-the-intruder", "on a it sends the packet through the tunnel", "on b it gives the packet to the pod")
	c.wantWhy(t, "-n shop client "+c.near.ip+":8080/udp", 0, passes, "shop/near")
	c.wantWhy(t, "shop/client shop/near:9090", 1, fails, "isolated by NetworkPolicy shop/not-the-intruder", "no ingress rule allows it")
	c.wantWhy(t, "shop/client shop/near", 1, fails, "ping")
	c.wantWhy(t, "shop/intruder shop-test/service/far:tcp", 1, fails, "through shop-test/service/far", "8080/TCP")
	c.wantWhy(t, "shop/client "+c.farService, 0, passes, "shop-test/far")
	c.wantWhy(t, "shop/client bank/vault:8080", 1, fails, "shop is in tenant 10, and bank is in tenant 20", "the tenants differ")
	c.wantWhy(t, c.a.Address+" shop/near:1", 0, passes, "own node always reaches it")
	c.wantWhy(t, c.b.Address+" shop/near:1", 0, passes, "ingress rule 1")
	c.wantWhy(t, "203.0.113.7 shop/near:8080", 1, fails, "a host outside")
	c.wantWhy(t, "shop/client 203.0.113.7:443", 0, passes, "gives the packet to its node")
	c.wantWhy(t, "shop/client shop/nobody:80", 1, `pods "nobody" not found`)
	c.wantWhy(t, "shop/client shop-test/far:8080 --agent-namespace bank", 1, "no switch has confirmed", "--agent-namespace")
	c.wantWhy(t, "shop/client shop-test/far:8080 --json", 0, `"passes": true`)

	// With its agent stopped, nothing takes this flow out.
	agent := `"$(grep -lsx sluice-agent /proc/[0-9]*/comm | cut -d / -f 3)"`
	c.a.Sh(t, "kill -STOP "+agent+"; ovs-ofctl add-flow sluice0 table=130,priority=60000,actions=")
	c.wantWhy(t, "shop/intruder shop/near:8080", 1, "The switches disagree with the policies: the connection would pass", "table=130,priority=60000")
	c.a.Sh(t, "kill -CONT "+agent)
	await(t, "the repair", c.policiesHold)
}
