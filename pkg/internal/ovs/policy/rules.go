package policy

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// emit adds one part of a rule.
func (k *compiler) emit(p *policy, r rule, part string, c model.Rule) {
	c.ID = k.ids.take(fmt.Sprint(p.Namespace, "/", p.Name, " ", r.direction, r.number, " ", part))
	c.Tier, c.Direction, c.Subjects = p.tier, r.direction, p.selected
	p.compiled, p.clauses = append(p.compiled, c), p.clauses+len(c.Subjects)+len(c.Peers)+len(c.Namespaces)+len(c.Blocks)+len(c.Ports)
}

// addRule splits a rule into one for its pods, one for its blocks, and one for
// its blocks with its named ports, which only pods have.
func (k *compiler) addRule(p *policy, r rule, subjects []*group) {
	add := func(part string, c model.Rule) bool {
		matches := len(c.Peers)+len(c.Namespaces)+len(c.Blocks) > 0 && (r.anyPort || len(c.Ports) > 0)
		if c.Action = r.action; matches {
			k.emit(p, r, part, c)
		}
		return matches
	}
	named := func(peers []*group) (ports []model.Ports) {
		if len(r.names) == 0 {
			return nil
		}
		servers := subjects
		if r.direction == model.Egress {
			servers = peers
		}
		for _, g := range servers {
			resolved := resolve(r.names, g.ports, g.identity)
			ports, g.isPeer = append(ports, resolved...), g.isPeer || (r.direction == model.Egress && len(resolved) > 0)
		}
		return ports
	}

	// A ClusterNetworkPolicy often names many namespaces whole, and packets carry theirs.
	var peers, byIdentity []*group
	var whole []string
	for _, s := range r.peers {
		found := k.findPeers(ownSelector{s, p.Namespace})
		if peers = append(peers, found...); p.Kind == ClusterKind && k.isWhole(s) {
			whole = append(whole, k.namespacesOf(s)...)
		} else {
			byIdentity = append(byIdentity, found...)
		}
	}
	if len(r.peers) > 1 {
		peers = distinct(peers)
	}
	if add("pods", model.Rule{Peers: identities(byIdentity), Namespaces: keysOf(whole), Ports: append(named(peers), r.ports...)}) {
		markPeers(peers)
	}
	add("blocks", model.Rule{Blocks: r.blocks, Ports: r.ports})
	if len(r.blocks) > 0 && len(r.names) > 0 {
		k.out.named = k.out.named || r.direction == model.Egress
		add("named", model.Rule{Blocks: r.blocks, Ports: named(k.all)})
	}
	if r.action != model.Accept && len(r.peers) > 0 {
		k.denyUndescribed(p, r, append(named(nil), r.ports...))
	}
}

// denyUndescribed is for a rule that keeps some pods from the later rules. A pod that this node has not heard of
// might be one of them. To tell it from the rest, all that are in question become endpoints.
func (k *compiler) denyUndescribed(p *policy, r rule, ports []model.Ports) {
	anyPort := r.anyPort || (r.direction == model.Egress && len(r.names) > 0) // nor are its ports' names known
	if anyPort {
		ports = nil
	} else if len(ports) == 0 {
		return
	}
	var doubtful []string
	for _, s := range r.peers {
		if !k.isWhole(s) || (anyPort && !r.anyPort) {
			doubtful = append(doubtful, k.namespacesOf(s)...)
			markPeers(k.findPeers(ownSelector{selector: selector{s.namespaces, labels.Everything()}}))
		}
	}
	k.out.everyPod = k.out.everyPod || r.direction == model.Egress // since another node's has only its address to go by
	k.emit(p, r, "undescribed", model.Rule{Action: model.DenyUndescribed, Namespaces: keysOf(doubtful), Ports: ports})
}

// isWhole reports whether a selector picks just the pods whose packets carry the keys of some namespaces.
// A name can be chosen so that it has another's key.
func (k *compiler) isWhole(s selector) bool {
	return s.pods.Empty() && !slices.ContainsFunc(k.namespacesOf(s), func(name string) bool { return k.withKey[keyOfNamespace(name)] > 1 })
}

func (k *compiler) findPeers(s ownSelector) []*group {
	k.out.peers[s.String()] = s
	return k.find(s)
}

func markPeers(groups []*group) {
	for _, g := range groups {
		g.isPeer = true
	}
}

func distinct(groups []*group) []*group {
	slices.SortFunc(groups, func(a, b *group) int { return cmp.Compare(a.identity, b.identity) })
	return slices.Compact(groups)
}

func keysOf(namespaces []string) (keys []uint32) {
	for _, name := range namespaces {
		keys = append(keys, keyOfNamespace(name))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

func identities(groups []*group) (all []uint32) {
	for _, g := range groups {
		all = append(all, g.identity)
	}
	slices.Sort(all)
	return slices.Compact(all)
}
