package why

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

func tenantsStep(c policy.Connection, ids []int) Step {
	from, to := c.From.Pod.Namespace, c.To.Pod.Namespace
	step := func(v Verdict, format string, args ...any) Step {
		return Step{Name: "tenants", Verdict: v, Detail: fmt.Sprintf(format, args...)}
	}
	switch {
	case len(ids) != 2:
		return step(Allowed, "the network has none")
	case ids[0] == model.GlobalTenant:
		return step(Allowed, "%s is in globalNamespaces", from)
	case ids[1] == model.GlobalTenant:
		return step(Allowed, "%s is in globalNamespaces", to)
	case from == to:
		return step(Allowed, "both are in the namespace %s", from)
	case ids[0] == ids[1] && !model.IsNamespaceTenant(ids[0]):
		return step(Allowed, "%s and %s are both in %s", from, to, tenantName(ids[0]))
	}
	return step(Denied, "%s is in %s, and %s is in %s", from, tenantName(ids[0]), to, tenantName(ids[1]))
}

func tenantName(id int) string {
	switch {
	case id == model.UnlistedTenant:
		return "the tenant of unlisted namespaces"
	case model.IsNamespaceTenant(id):
		return "a tenant of its own, by isolateNamespaces"
	}
	return fmt.Sprint("tenant ", id)
}

func policyStep(direction model.Directions, subject party, j policy.Judgement) Step {
	name, namespace := policy.DirectionName(direction), subject.pod.Namespace+"/"
	if len(j.Isolating) == 0 {
		return Step{Name: name, Verdict: Allowed, Detail: fmt.Sprintf("no NetworkPolicy isolates %s for %s", subject.name, name)}
	}
	var rules []string
	for _, r := range j.Allowing {
		rules = append(rules, fmt.Sprintf("%s rule %d of NetworkPolicy %s%s", name, r.Number, namespace, r.Policy))
	}
	if j.Allowed() {
		return Step{Name: name, Verdict: Allowed, Detail: "by " + strings.Join(rules, ", and by ")}
	}
	detail := fmt.Sprintf("%s is isolated by NetworkPolicy %s%s, and no %s rule allows this", subject.name, namespace, strings.Join(j.Isolating, ", "+namespace), name)
	for _, f := range j.Failures {
		detail += "; " + f.String()
	}
	return Step{Name: name, Verdict: Denied, Detail: detail}
}

var reasons = map[string]string{
	"source":      "the sender is not who it says it is, or its node is no peer",
	"unsupported": "the network carries no such packet",
	"no_pod":      "no pod has that address",
	"tenant":      "the tenants differ",
	"other_pod":   "the address is no longer that of the pod which the egress rule allows",
	"ingress":     "no ingress rule allows it",
	"egress":      "no egress rule allows it",
	"undescribed": "a policy might select the pod, and the agent has not described it",
	"":            "no flow matches it",
}

// Describe completes a sentence whose subject is a switch.
func Describe(t model.Trace) string {
	switch t.Outcome {
	case model.ToPod:
		return "gives the packet to the pod"
	case model.ToTunnel:
		return "sends the packet through the tunnel"
	case model.ToNode:
		return "gives the packet to its node"
	}
	return "drops the packet: " + cmp.Or(reasons[t.Reason], t.Reason)
}

// Write prints the answer for a terminal.
func (a *Answer) Write(out *console.Writer) {
	styles := map[Verdict]console.Style{Allowed: console.Green, Denied: console.Red, Unknown: console.Yellow}
	for i, p := range a.Paths {
		if i > 0 {
			out.Linef("")
		}
		through := ""
		if p.Service != "" {
			through = " through " + p.Service
		}
		out.Linef("From %s%s to %s:", console.Text(p.From), console.Text(through), console.Text(p.To))
		out.Linef("%s\n", p.headline())
		for _, s := range p.Steps {
			detail := s.Detail
			if s.Node != "" {
				detail = "on " + s.Node + " " + detail
			}
			out.Linef("%-7s  %s  %s", s.Name, out.Paint(styles[s.Verdict], fmt.Sprintf("%-7s", s.Verdict)), console.Text(detail))
		}
		for _, warning := range p.Warnings {
			out.Linef("%-7s  %s  %s", "", out.Paint(console.Yellow, "warning"), console.Text(warning))
		}
	}
}

func (p Path) headline() string {
	const next = "If that lasts for more than a few seconds, run sluicectl status on the node."
	switch {
	case p.Switches == Unknown && p.Policies == Allowed:
		return "The policies allow it, but no switch has confirmed that."
	case p.Switches == Unknown:
		return "The policies deny it, but no switch has confirmed that."
	case p.Switches == p.Policies && p.Switches == Allowed:
		return "The connection would pass."
	case p.Switches == p.Policies:
		return "The connection would not pass."
	case p.Switches == Allowed:
		return "The switches disagree with the policies: the connection would pass, and should not. " + next
	}
	return "The switches disagree with the policies: the connection would not pass, and should. " + next
}
