//go:build e2e

package e2e

import (
	"context"
	"encoding/json"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

const repairs = `sluice_repairs_total{outcome="ok"}`

// No pod starts meanwhile, so it is the agent that restores the pods' and the peers' flows.
func (c *ovsCluster) switchRestarts(t *testing.T) {
	before, err := metric(c.a, repairs)
	must(t, err)
	c.a.RestartOVS(t)
	await(t, "traffic across nodes", func() error {
		_, err := c.client.get(c.far.addr())
		return err
	})
	await(t, "the repair to be counted", func() error {
		return errors.Join(metricExceeds(c.a, repairs, before), metricIs(c.a, "sluice_ovs_healthy", 1))
	})
	must(t, c.policiesHold())
}

// The upgrade brings a new tenant too, so each node replaces its flows under the traffic.
func (c *ovsCluster) upgrade(t *testing.T) {
	next := ovsNetwork()
	next.tag = "next"
	next.settings["sluice-ovs.json"] = strings.Replace(next.settings["sluice-ovs.json"], `{"id": 20`, `{"id": 30, "namespaces": ["zoo"]}, {"id": 20`, 1)
	across, beside, service := c.far.stream(t, c.client.addr()), c.client.stream(t, c.near.addr()), c.client.stream(t, c.farService)
	rolling, rolled := context.WithCancel(t.Context())
	leak := make(chan error, 1)
	go func() {
		var err error
		for err == nil && rolling.Err() == nil {
			err = c.policiesHold()
		}
		leak <- err
	}()
	next.apply(t, c.Cluster)
	rolled()
	must(t, <-leak)
	checkUpgraded(t, c.a)
	checkUpgraded(t, c.b)
	awaitSh(t, c.a, "the new tenant's flows", `ovs-ofctl -O OpenFlow14 dump-flows sluice0 | grep reg0=0x1e`)
	across(t)
	beside(t)
	service(t)
}

// Without the API server, the only pods that can start are static ones. An agent
// that starts meanwhile must keep the peers that it finds, and restore them.
func (c *ovsCluster) noAPIServer(t *testing.T) {
	c.KillAPIServer()
	defer c.StartAPIServer(t)
	c.a.Sh(t, `kill -KILL "$(grep -lsx sluice-agent /proc/[0-9]*/comm | cut -d / -f 3)"`)
	// Until it is back, the runtime's STATUS would make the repair.
	await(t, "a new agent", func() error { return metricIs(c.a, "sluice_ovs_healthy", 1) })
	c.a.RestartOVS(t)
	await(t, "that agent to repair the node", func() error { return metricExceeds(c.a, repairs, 0) })
	await(t, "traffic across nodes", func() error {
		_, err := getFromNode(c.b, c.near.addr())
		return err
	})

	c.a.Sh(t, `"$1" trace "$2" "$3" | grep -q 'no ingress rule allows it'`, cluster.Path("bin/sluicectl"), "203.0.113.7", c.near.addr())

	c.a.WriteFile(t, "/run/manifests/.static", `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "static"}, "spec": `+podSpec("a", "")+`}`)
	must(t, os.Rename(c.a.File("/run/manifests/.static"), c.a.File("/run/manifests/static.json")))
	await(t, "the static pod to answer the other node", func() error {
		cached, err := c.a.TrySh(`cat $(grep -l '"static-a"' /var/lib/cni/results/pods-*)`)
		if err != nil {
			return err
		}
		var attachment struct {
			Result struct{ IPs []struct{ Address string } }
		}
		if err := json.Unmarshal([]byte(cached), &attachment); err != nil {
			return err
		}
		ip, _, _ := strings.Cut(attachment.Result.IPs[0].Address, "/")
		_, err = getFromNode(c.b, ip+":8080")
		return err
	})
}

func awaitNoAgents(t *testing.T, nodes ...*cluster.Node) {
	t.Helper()
	for _, n := range nodes {
		await(t, "the agent on "+n.Name+" to end", func() error {
			_, err := n.TrySh(`! grep -qsx sluice-agent /proc/[0-9]*/comm`)
			return err
		})
	}
}
