package pipeline

import (
	"bytes"
	"cmp"
	"math/bits"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The flows that grow with the policies: one for each subject, peer and port that any rule has.

// addTiers says what becomes of a packet that no rule of a tier matches.
func (b *builder) addTiers(p model.Policies) {
	for _, s := range sides {
		table, judged := s.tables[model.Namespaced], isolated(s.direction)
		if p.ClusterWide&s.direction != 0 {
			// A first fragment that ends within the header shows no port, and so would miss a rule that denies one.
			for _, t := range transports {
				b.add(s.tables[model.Admin], firstInOrder+10, subject.Bits(judged, 0), port.Under(2*laterFragment-1, t.number<<protocolShift)).do(of.Set(reason.Is(uint64(s.drop))))
			}
		}
		b.add(s.tables[model.Admin], 0).do(s.apply(model.Namespaced))
		for _, identity := range undescribed {
			b.add(table, 20, subject.Under(judged|model.MaxIdentity, judged|identity)).do(of.Set(reason.Is(uint64(DropUndescribed))))
		}
		b.add(table, 10, subject.Bits(judged, 0)).do(of.Set(reason.Is(uint64(s.drop))))

		done := map[uint32]bool{}
		for _, e := range p.Endpoints {
			audited := e.Audited && e.Isolated&s.direction != 0
			if done[e.Identity] || (!audited && (e.Selected&^e.Isolated)&s.direction == 0) {
				continue
			}
			is := subject.Under(model.MaxIdentity, uint64(e.Identity))
			if done[e.Identity] = true; audited {
				flag := of.Load(1, port, auditedShift+bits.TrailingZeros8(uint8(s.direction)), 1)
				b.add(table, 16, is, port.Bits(0, reversed)).do(flag, s.apply(model.Baseline))
			}
			b.add(table, 15, is).do(s.apply(model.Baseline))
		}
	}
}

const (
	// The lowest priorities of NetworkPolicies' rules. Those by address come first, since they need not ask for a certain receiver.
	byPod, byAddress = 1000, 20000
	// firstInOrder is that of the first rule of a ClusterNetworkPolicy's tier. The compiler makes fewer rules than that.
	firstInOrder = 65000
)

// rulesPerPriority keeps the flow of a subject or port that is in every rule within the size of an OpenFlow message.
const rulesPerPriority = 2000

// An order gives the rules of one table falling priorities. Those in a row with one action share theirs, and so their clauses.
type order struct {
	steps, sharing int
	action         model.Action
}

func (o *order) next(r model.Rule) uint16 {
	action := r.Action
	if action == model.DenyUndescribed {
		action = model.Deny
	}
	if o.sharing++; action != o.action || o.sharing > rulesPerPriority {
		*o = order{o.steps + 1, 1, action}
	}
	return uint16(firstInOrder - o.steps)
}

// addRules makes each rule a conjunction. Rules share the flows of their clauses.
func (b *builder) addRules(rules []model.Rule) {
	priorities := uint32(1) << bits.Len(uint(len(rules)/rulesPerPriority))
	shared, orders := map[clause]int{}, map[uint8]*order{}
	for _, r := range rules {
		s := sides[r.Direction-1]
		c := clause{table: s.tables[r.Tier], priority: byPod + uint16(r.ID%priorities)}
		if r.Tier != model.Namespaced {
			orders[c.table] = cmp.Or(orders[c.table], &order{})
			c.priority = orders[c.table].next(r)
		} else if r.ByAddress() {
			c.priority += byAddress - byPod
		}
		b.addAction(s, r, c)
		clauses := clausesOf(r, c)
		for i, alternatives := range clauses {
			action := of.Conjunction(r.ID, i, len(clauses))
			for _, c := range alternatives {
				at, there := shared[c]
				if !there {
					at, shared[c] = len(b.flows), len(b.flows)
					b.add(c.table, c.priority, c.match()...)
				}
				if f := &b.flows[at]; !there || !bytes.Equal(f.Actions[len(f.Actions)-1], action) { // ranges of ports may overlap
					f.Actions = append(f.Actions, action)
				}
			}
		}
	}
	b.addExpectations(rules)
}

func (b *builder) addAction(s side, r model.Rule, at clause) {
	matched := of.ConjunctionID.Is(uint64(r.ID))
	switch b.add(at.table, at.priority, matched); r.Action {
	case model.Accept:
		if r.Direction == model.Egress && !r.ByAddress() {
			b.do(of.Resubmit(expect))
		}
	case model.Deny:
		b.do(of.Set(reason.Is(uint64(s.drop))))
	case model.DenyUndescribed:
		b.do(of.Set(reason.Is(uint64(DropUndescribed))))
	case model.Pass:
		if r.Tier == model.Admin {
			b.do(s.apply(model.Namespaced))
		}
		if len(r.Ports) > 0 { // whose first fragment may be accepted by a later rule
			b.add(at.table, at.priority+1, matched, port.Bits(laterFragment, 0))
		}
	}
}

// addExpectations is for subjects that may not reach some pods. What they send to another node is
// judged by whose the address was, so it must not reach the address's next owner.
func (b *builder) addExpectations(rules []model.Rule) {
	done := map[uint32]bool{}
	for _, r := range rules {
		for _, identity := range r.Subjects {
			if r.Direction == model.Egress && r.Action == model.DenyUndescribed && !done[identity] {
				done[identity] = true
				b.add(expectFor, 100, subject.Under(model.MaxIdentity, uint64(identity))).do(of.Resubmit(expect))
			}
		}
	}
}
