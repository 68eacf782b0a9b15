package reconcile

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"
	"testing"

	gocmp "github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
)

// These two take their elements from the description, so they cover whatever is
// added to it. A new type of element fails them until damageOf knows it.

func TestEveryFlowAndRuleIsWatched(t *testing.T) {
	inNode(t, func(l *lab) {
		l.damageEach(func(kind string) bool { return kind == description.KindFlow || kind == description.KindNftables })
	})
}

// This one runs on the kernel's datapath too.
func TestEveryOtherElementIsWatched(t *testing.T) {
	inNode(t, func(l *lab) {
		l.damageEach(func(kind string) bool { return kind != description.KindFlow && kind != description.KindNftables })
	})
}

// A part is one element of the description.
type part struct {
	description.Difference // that its absence would make
	value                  reflect.Value
	field                  string // of the Node, in which it is
}

// partsOf walks over every list in a Node.
func partsOf(t *testing.T, n description.Node) (parts []part) {
	var walk func(v reflect.Value, path []int)
	walk = func(v reflect.Value, path []int) {
		if v.Kind() == reflect.Struct {
			for i := range v.NumField() {
				walk(v.Field(i), append(slices.Clone(path), i))
			}
			return
		}
		// The kernel's datapath has neither, and nor has a newer switch the second.
		mayLack := (v.Type() == reflect.TypeOf(n.Timeouts) && datapath != "netdev") || v.Type() == reflect.TypeOf(n.TunnelRoutes) ||
			v.Type() == reflect.TypeOf(n.SoftLinks) || v.Type() == reflect.TypeOf(n.PodMTUs) // which take TSO, and a change of the MTU; test/ovs has those
		mayLack = mayLack || (reflect.TypeOf(n).Field(path[0]).Name == "WireGuard" && datapath == "netdev")
		if v.Len() == 0 && !mayLack {
			t.Errorf("the test's node has no %s", v.Type().Elem())
		}
		for i := range v.Len() {
			var alone description.Node
			reflect.ValueOf(&alone).Elem().FieldByIndex(path).Set(v.Slice(i, i+1))
			missing := description.Compare(alone, description.Node{}).Differences
			if len(missing) != 1 {
				t.Fatalf("Compare does not look at %s", v.Type().Elem())
			}
			parts = append(parts, part{missing[0], v.Index(i), reflect.TypeOf(n).Field(path[0]).Name})
		}
	}
	walk(reflect.ValueOf(n), nil)
	return parts
}

// damageEach removes each element, alters it and adds a stray beside it, in a seeded order.
func (l *lab) damageEach(picks func(kind string) bool) {
	t, random := l.t, rand.New(rand.NewPCG(1, 0))
	parts := slices.DeleteFunc(partsOf(t, l.description()), func(p part) bool { return !picks(p.Kind) })
	random.Shuffle(len(parts), func(i, j int) { parts[i], parts[j] = parts[j], parts[i] })
	done := 0
	for _, p := range parts {
		d := l.damageOf(p, random)
		view := func() string {
			if d.more == nil {
				return l.sh(d.view)
			}
			return l.sh(d.view) + d.more()
		}
		whole := view()
		for i, harm := range []func(){d.remove, d.alter, d.stray} {
			if harm == nil {
				continue
			}
			how := fmt.Sprintf("%s, %s", p.Name, []string{"removed", "altered", "with a stray"}[i])
			if harm(); view() == whole {
				t.Fatalf("%s: the damage does not show", how)
			}
			l.expectReportAndRepair(how, func(found description.Difference) bool {
				return (i < 2 && strings.Contains(found.Name, cmp.Or(d.reportedAs, p.Name))) || (i == 2 && found.Stray)
			})
			if d.replace != nil {
				d.replace()
			}
			if diff := gocmp.Diff(whole, view()); diff != "" {
				t.Fatalf("%s: after the repair (-want +got):\n%s", how, diff)
			}
			l.checkTraffic(how)
			done++
		}
	}
	t.Logf("%d elements were damaged in %d ways", len(parts), done)
}

func (l *lab) expectReportAndRepair(how string, isIt func(description.Difference) bool) {
	t := l.t
	found, err := Inspect(t.Context(), l.Network)
	if err != nil || !slices.ContainsFunc(found.Differences, isIt) {
		t.Fatalf("%s: it is not reported: %v; %s", how, err, description.Summary(found.Differences))
	}
	if o := Repair(t.Context(), l.Network); o.Err != nil || len(o.Left) > 0 || len(o.Repaired) == 0 {
		t.Fatalf("%s: %v; repaired: %s; left: %s", how, o.Err, description.Summary(o.Repaired), description.Summary(o.Left))
	}
}
