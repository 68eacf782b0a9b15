package droplog

import (
	"fmt"
	"strings"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// Write prints a record for a terminal: a line for the connection, and one for what decided.
func (r Record) Write(out *console.Writer) {
	when, packets := r.Time.UTC().Format(time.DateTime), console.Count(int(r.Packets), "packet")
	if until := r.Last.UTC().Format(time.DateTime); r.Packets > 1 && r.Last.Sub(r.Time) > 2*time.Second {
		packets += " until " + strings.TrimPrefix(until, when[:len(time.DateOnly)+1])
	}
	if r.Node != "" {
		packets += " on " + console.Text(r.Node)
	}
	if r.Reason == LeftOut {
		out.Linef("%s  %s  %s, whose senders each had over %d different denials in a minute", when, out.Paint(console.Yellow, "left out"), packets, model.DenialsPerSender)
		return
	}
	verdict, port := out.Paint(console.Red, "denied"), r.Protocol
	if r.Audit {
		verdict = out.Paint(console.Yellow, "audit ")
	}
	if r.Port != 0 {
		port = fmt.Sprint(r.Port, "/", r.Protocol)
	}
	out.Linef("%s  %s  %s to %s, %s: %s", when, verdict, console.Text(r.From.String()), console.Text(r.To.String()), console.Text(port), packets)
	out.Linef("    %s", console.Text(r.Cause()))
}

func (e End) String() string {
	switch {
	case e.Pod != "":
		return fmt.Sprintf("%s/%s (%s)", e.Namespace, e.Pod, e.Address)
	case e.Namespace != "":
		return fmt.Sprintf("a pod of %s (%s)", e.Namespace, e.Address)
	}
	return e.Address.String()
}

// Cause says what decided.
func (r Record) Cause() string {
	switch r.Reason {
	case "source":
		return fmt.Sprintf("the sender may not use the address %s, or the MAC address that it sent from", r.From.Address)
	case "tenant":
		return "the two are in different tenants"
	case "other_pod":
		return "the address is no longer that of the pod for which the egress rule let it out"
	case "undescribed":
		return "a policy might have applied to one of the pods, and the agent had not heard of that pod yet"
	}
	var names []string
	for _, p := range r.Policies {
		if p.Tier != "" {
			return fmt.Sprintf("denied by %s", RuleText(r.Reason, p))
		}
		names = append(names, p.Namespace+"/"+p.Name)
	}
	if len(names) == 0 {
		return fmt.Sprintf("by the %s rules that the node had stored; the agent could not tell which", r.Reason)
	}
	return fmt.Sprintf("isolated by NetworkPolicy %s, and no %s rule allowed this", strings.Join(names, ", "), r.Reason)
}

// RuleText names a rule of a ClusterNetworkPolicy.
func RuleText(direction string, p Policy) string {
	name := ""
	if p.RuleName != "" {
		name = fmt.Sprintf(" (%q)", p.RuleName)
	}
	return fmt.Sprintf("%s rule %d%s of %s %s, in the %s tier", direction, p.Rule, name, p.Kind, p.Name, p.Tier)
}
