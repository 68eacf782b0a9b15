package why

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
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

func (a *asker) policyStep(direction model.Directions, subject party, c policy.Connection, servicePorts map[uint16]string) Step {
	j, namespace := a.reading.Explain(c, direction), subject.pod.Namespace+"/"
	step := Step{Name: policy.DirectionName(direction), Verdict: Denied}
	var parts []string
	clusterRule := func(r *policy.ClusterRule) {
		if r != nil {
			verb := map[model.Action]string{model.Accept: "accepted", model.Deny: "denied", model.Pass: "passed on"}[r.Action]
			parts = append(parts, verb+" by "+droplog.RuleText(step.Name, droplog.Policy{Kind: policy.ClusterKind, Name: r.Policy, Tier: string(r.Tier), Rule: r.Number, RuleName: r.Name}))
		}
	}
	nameOf := func(r policy.RuleName) string {
		return fmt.Sprintf("%s rule %d of NetworkPolicy %s%s", step.Name, r.Number, namespace, r.Policy)
	}
	switch clusterRule(j.Admin); {
	case j.Admin != nil && j.Admin.Action != model.Pass:
	case len(j.Isolating) == 0:
		parts = append(parts, fmt.Sprintf("no NetworkPolicy isolates %s for %s", subject.name, step.Name))
	case len(j.Allowing) > 0:
		var rules []string
		for _, r := range j.Allowing {
			rules = append(rules, nameOf(r))
		}
		parts = append(parts, "by "+strings.Join(rules, ", and by "))
	default:
		parts = append(parts, fmt.Sprintf("%s is isolated by NetworkPolicy %s%s, and no %s rule allows this", subject.name, namespace, strings.Join(j.Isolating, ", "+namespace), step.Name))
		if j.Audited {
			parts = append(parts, "its namespace is in audit mode, so that is only logged")
		}
		if miss := a.reading.Nearest(c, direction, servicePorts); miss != nil {
			step.Nearest = nameOf(miss.RuleName) + ": " + strings.Join(miss.Gaps, "; ")
		}
	}
	if clusterRule(j.Baseline); j.Allowed() {
		step.Verdict, j.Failures = Allowed, nil
	}
	for _, f := range j.Failures {
		parts = append(parts, f.String())
	}
	step.Detail = strings.Join(parts, "; ")
	return step
}

var reasons = map[string]string{
	"source":      "the sender is not who it says it is, or its node is no peer",
	"unsupported": "the network carries no such packet",
	"no_pod":      "no pod has that address",
	"tenant":      "the tenants differ",
	"other_pod":   "the address is no longer that of the pod which the egress rule allows",
	"ingress":     "no ingress rule allows it, or one denies it",
	"egress":      "no egress rule allows it, or one denies it",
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
	for i, p := range joinAlike(a.Paths) {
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
			if s.Nearest != "" {
				out.Linef("%-7s  %s  %s", "", out.Paint(console.Yellow, "nearest"), console.Text(s.Nearest))
			}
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

// joinAlike makes one of the paths that have the same verdicts for the same reasons. It has the steps of all their switches.
func joinAlike(paths []Path) (joined []Path) {
	var groups [][]Path
	for _, p := range paths {
		i := slices.IndexFunc(groups, func(g []Path) bool {
			return g[0].Policies == p.Policies && g[0].Switches == p.Switches && slices.Equal(g[0].policySteps(), p.policySteps())
		})
		if i < 0 {
			i, groups = len(groups), append(groups, nil)
		}
		groups[i] = append(groups[i], p)
	}
	for _, group := range groups {
		all := group[0]
		if len(group) > 1 {
			var servers []string
			all.Steps, all.Warnings = all.policySteps(), nil
			for _, p := range group {
				servers, all.Warnings = append(servers, p.server), appendNew(all.Warnings, p.Warnings)
				all.Steps = appendNew(all.Steps, p.Steps[len(p.policySteps()):])
			}
			all.To = fmt.Sprintf("%d pods (%s)%s", len(group), console.List(servers, 5), all.To[strings.LastIndex(all.To, ", "):])
		}
		joined = append(joined, all)
	}
	return joined
}

// policySteps are those before the switches', in words that fit any server.
func (p Path) policySteps() (steps []Step) {
	for _, s := range p.Steps {
		if s.Name != "switch" {
			words := strings.NewReplacer("isolates "+p.server+" ", "isolates them ", " "+p.server+" ", " each ", p.server+" is isolated", "each is isolated")
			s.Detail, s.Nearest = words.Replace(s.Detail), words.Replace(s.Nearest)
			steps = append(steps, s)
		}
	}
	return steps
}

func appendNew[T Step | string](list, more []T) []T {
	for _, item := range more {
		if !slices.Contains(list, item) {
			list = append(list, item)
		}
	}
	return list
}
