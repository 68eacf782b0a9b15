//go:build e2e

package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"
)

const moodyPlugin = `#!/bin/sh
cat >/dev/null
case "$CNI_COMMAND $CNI_ARGS;" in
ADD*=slow\;*) sleep 6; until [ -e /run/go-on ]; do sleep 0.1; done ;;
ADD*=broken\;*) echo '{"code": 100, "msg": "not today"}'; exit 1 ;;
esac
echo '{"cniVersion": "1.0.0"}'
`

func (c *wrapCluster) events(t *testing.T) {
	must(t, os.WriteFile(c.a.File("/opt/cni/bin/moody"), []byte(moodyPlugin), 0o755))
	writeBridgeConfig(t, c.a, `{"type": "moody"},`)
	awaitSh(t, c.a, "our config to follow", `grep moody "$1"`, ourConfig)
	slow, broken := &pod{name: "slow", node: c.a}, &pod{name: "broken", node: c.a}
	must(t, slow.create(c.Cluster))
	await(t, "the agent to see the call", func() error { return metricIs(c.a, `sluice_calls_in_flight{command="ADD",state="running"}`, 1) })
	c.a.WriteFile(t, "/run/go-on", "")
	must(t, broken.create(c.Cluster))
	slow.awaitRunning(t)

	for p, row := range map[*pod]string{
		slow:   `Warning +SlowNetworkSetup +\d\w+ +sluice-agent +Network set-up took [\d.]+s \(sandbox lock \w+, queue \w+, moody [\d.]+s, bridge .*`,
		broken: `Warning +FailedNetworkSetup +\d\w+ +sluice-agent +Network set-up failed after .*moody .*CNI error 100: .*not today.*`,
	} {
		await(t, "the Event on "+p.name, func() error {
			described := c.Kubectl(t, "describe", "pod", p.name)
			found := regexp.MustCompile(row).FindString(described)
			if found == "" {
				return fmt.Errorf("kubectl describe says:\n%s", described)
			}
			t.Log(found)
			return nil
		})
	}
	await(t, "a retry of the broken pod to get no Event", func() error {
		return metricExceeds(c.a, `sluice_events_total{result="rate_limited"}`, 0)
	})
	if got := c.Kubectl(t, "get", "events", "--field-selector", "source=sluice-agent,involvedObject.name=new-a", "-o", "name"); got != "" {
		t.Errorf("a pod that started promptly has %s", got)
	}
	agent := c.Kubectl(t, "get", "pods", "-n", "kube-system", "--field-selector", "spec.nodeName=a", "-o", "name")
	if report := c.Kubectl(t, "exec", "-n", "kube-system", agent, "--", "sluicectl", "report", "--since", "1h"); !strings.Contains(report, "default/slow") {
		t.Errorf("the report from the agent's pod lacks the slow pod:\n%s", report)
	}
	broken.delete(t)
	writeBridgeConfig(t, c.a, "")
}
