package policy

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/agnivade/levenshtein"
	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// A Miss is a rule of a NetworkPolicy that does not allow a connection, and how it falls short.
type Miss struct {
	RuleName
	Gaps []string
	cost float64
}

// A gap is one thing that misses. Its cost is from 0 to 1, and low for what looks like a slip.
type gap struct {
	text string
	cost float64
}

func costOf(gaps []gap) (sum float64) {
	for _, g := range gaps {
		sum += 1 + g.cost
	}
	return sum
}

// Nearest returns the rule that comes closest to allowing a connection, or nil if the namespace has none in that
// direction. servicePorts are those at which Services offer the connection's port, with each Service's name.
func (x *Reading) Nearest(c Connection, direction model.Directions, servicePorts map[uint16]string) (nearest *Miss) {
	subject, peer := c.ends(direction)
	for _, p := range x.policies[subject.Pod.Namespace] {
		for _, r := range p.rules {
			if r.direction != direction {
				continue
			}
			gaps := slices.Concat(labelGaps("its policy selects pods", p.subjects.pods, nameOf(subject), subject.Pod.Labels), x.peerGaps(p, r, peer), r.portGaps(c, servicePorts))
			if cost := costOf(gaps); nearest == nil || cost < nearest.cost {
				nearest = &Miss{RuleName: RuleName{p.Name, r.number}, cost: cost}
				for _, g := range gaps {
					nearest.Gaps = append(nearest.Gaps, g.text)
				}
			}
		}
	}
	return nearest
}

func nameOf(e End) string {
	if e.Pod == nil {
		return e.Addr.String()
	}
	return e.Pod.Namespace + "/" + e.Pod.Name
}

// peerGaps returns those of the rule's nearest peer.
func (x *Reading) peerGaps(p *policy, r rule, peer End) []gap {
	if x.hasPeer(p, r, peer) {
		return nil
	}
	var choices [][]gap
	if len(r.blocks) > 0 {
		var blocks []string
		for _, block := range r.blocks {
			blocks = append(blocks, block.String())
		}
		choices = append(choices, []gap{{fmt.Sprintf("it allows %s, and not %s", console.List(blocks, 3), peer.Addr), 1}})
	}
	for _, s := range r.peers {
		if peer.Pod == nil {
			choices = append(choices, []gap{{fmt.Sprintf("it allows pods, and %s is none, so it needs an ipBlock", peer.Addr), 1}})
			continue
		}
		gaps, namespace := labelGaps("it allows pods", s.pods, nameOf(peer), peer.Pod.Labels), peer.Pod.Namespace
		if s.namespaces != nil {
			gaps = append(gaps, labelGaps("it allows namespaces", s.namespaces, namespace, x.namespaces[namespace])...)
		} else if namespace != p.Namespace {
			gaps = append(gaps, gap{fmt.Sprintf("with no namespaceSelector it allows only pods of %s, and the peer is in %s", p.Namespace, namespace), 0.3})
		}
		choices = append(choices, gaps)
	}
	if len(choices) == 0 {
		return []gap{{"its ipBlock is left with no address", 1}}
	}
	return slices.MinFunc(choices, func(a, b []gap) int { return cmp.Compare(costOf(a), costOf(b)) })
}

func labelGaps(subject string, s labels.Selector, whose string, have labels.Set) (gaps []gap) {
	requirements, _ := s.Requirements()
	for _, r := range requirements {
		if r.Matches(have) {
			continue
		}
		g := gap{"no label " + r.Key(), 1}
		for _, key := range slices.Sorted(maps.Keys(have)) {
			label := key + "=" + have[key]
			if cost := unlikeness(r.String(), label); key == r.Key() || (cost < min(g.cost, 0.3) && !have.Has(r.Key())) {
				g = gap{label, cost}
			}
		}
		gaps = append(gaps, gap{fmt.Sprintf("%s with %s, and %s has %s", subject, r.String(), whose, g.text), g.cost})
	}
	return gaps
}

func unlikeness(a, b string) float64 {
	return float64(levenshtein.ComputeDistance(a, b)) / float64(max(len(a), len(b)))
}

func (r rule) portGaps(c Connection, servicePorts map[uint16]string) []gap {
	if r.hasPortOf(c) {
		return nil
	} else if c.Protocol == "" {
		return []gap{{"it has ports, and a ping needs a rule with none", 1}}
	}
	var allowed []string
	cost := 0.6
	for _, p := range r.ports {
		protocol := ProtocolName(p.Protocol)
		if service := servicePorts[p.First]; service != "" && p.First == p.Last && protocol == c.Protocol {
			return []gap{{fmt.Sprintf("it allows %d/%s, which is the port of the Service %s, and a rule must name the pod's, %d", p.First, protocol, service, c.Port), 0}}
		}
		if p.First <= c.Port && c.Port <= p.Last {
			cost = 0.1
		}
		if p.First == p.Last {
			allowed = append(allowed, fmt.Sprint(p.First, "/", protocol))
		} else {
			allowed = append(allowed, fmt.Sprint(p.First, "-", p.Last, "/", protocol))
		}
	}
	for _, name := range r.names {
		text := fmt.Sprintf("the %s port named %s", ProtocolName(name.protocol), name.name)
		if c.To.Pod == nil || len(resolve([]namedPort{name}, NamedPorts(c.To.Pod), 0)) == 0 {
			text, cost = text+" (which "+nameOf(c.To)+" does not have)", min(cost, 0.3)
		}
		allowed = append(allowed, text)
	}
	return []gap{{fmt.Sprintf("it allows %s, and not %d/%s", console.List(allowed, 5), c.Port, c.Protocol), cost}}
}
