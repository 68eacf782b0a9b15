package why

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// askSwitches follows the packet from node to node. It also returns the two pods' tenants, if any node answered.
func (a *asker) askSwitches(ctx context.Context, p *Path, client party, server destination, c policy.Connection) (steps []Step, tenants *[]int) {
	args := []string{"trace", "--json", c.From.Addr.String(), c.To.Addr.String()}
	if c.Protocol != "" {
		args[3] = fmt.Sprint(netip.AddrPortFrom(c.To.Addr, c.Port), "/", c.Protocol)
	}
	if client.pod != nil && server.pod != nil {
		args = append(args, "--namespaces", client.pod.Namespace+","+server.pod.Namespace)
	}
	var entry []string
	switch {
	case client.isNode():
		entry = []string{"--from-node"}
	case client.pod != nil && server.pod != nil && server.service != "":
		entry = []string{"--through-service"}
	}
	for _, node := range slices.Compact(slices.DeleteFunc([]string{client.node, server.node}, func(name string) bool { return name == "" })) {
		t, err := a.trace(ctx, node, slices.Concat(args, entry))
		if err != nil {
			p.Switches = Unknown
			return append(steps, Step{Name: "switch", Node: node, Verdict: Unknown, Detail: fmt.Sprint("it could not be asked: ", err)}), tenants
		}
		step := Step{Name: "switch", Node: node, Verdict: Allowed, Detail: "it " + Describe(t)}
		if t.Outcome == model.Dropped {
			step.Verdict, p.Switches = Denied, Denied
		}
		for _, warning := range t.Warnings {
			p.Warnings = append(p.Warnings, fmt.Sprintf("on %s, %s", node, warning))
		}
		if steps, tenants, entry = append(steps, step), &t.Tenants, []string{"--tunnel", t.Tunnel}; t.Outcome != model.ToTunnel {
			return steps, tenants
		}
	}
	p.Switches = Unknown // it is for no node that Kubernetes knows
	return steps, tenants
}

const traceLimit = time.Minute

func (a *asker) trace(ctx context.Context, node string, args []string) (t model.Trace, err error) {
	ctx, cancel := context.WithTimeout(ctx, traceLimit)
	defer cancel()
	agents, err := a.Agents(ctx, node)
	if err != nil {
		return t, err
	}
	if agents[node] == "" {
		return t, a.NoAgent()
	}
	var out bytes.Buffer
	if err = a.Ctl(ctx, agents[node], &out, args...); err != nil {
		return t, err
	}
	err = json.Unmarshal(out.Bytes(), &t)
	return t, err
}
