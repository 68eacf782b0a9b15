package reconcile

import (
	"fmt"
	"math/rand/v2"
	"reflect"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/firewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/hostfirewall"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// A damage is the ways to harm one element. A way is nil where there is no such thing, as there is no removing a sysctl.
type damage struct {
	remove, alter, stray func()
	// view is a script that shows the element and its like, with other tools than ours.
	view       string
	more       func() string // what no program here can show, if anything
	reportedAs string        // if not by the element's own name
	replace    func()        // for what repair cannot bring back, but only clear away
}

func (l *lab) script(format string, args ...any) func() {
	return func() { l.sh(fmt.Sprintf(format, args...)) }
}

func oneOf[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

func (l *lab) damageOf(p part, random *rand.Rand) damage {
	element := p.value
	switch e := element.Interface().(type) {
	case of.Flow:
		return l.damageFlow(e, random)
	case bridge.Settings, bridge.Port, string, bridge.Timeouts:
		return l.damageRow(element, random)
	case firewall.Chain, firewall.Rule, firewall.Set, firewall.Element:
		return l.damageFirewall(element, p.field == "PolicyFirewall", random)
	case bridge.TunnelRoute:
		return damage{
			view:   "ovs-appctl ovs/route/show | grep User || true",
			remove: l.script("ovs-appctl ovs/route/del %s/128", e.Peer), alter: l.script("ovs-appctl ovs/route/add %s/128 %s 2001:db8::9", e.Peer, e.Link),
		}
	case hostfirewall.Opening:
		return damage{
			view:   "iptables-nft -S FORWARD; ip6tables-nft -S FORWARD",
			remove: l.script("nft flush chain ip filter FORWARD"), alter: l.script("iptables-nft -D FORWARD 1"),
			stray: l.script("ip6tables-nft -A FORWARD -i sluice0 -m comment --comment 'sluice-sluice0: from pods' -j ACCEPT"),
		}
	case description.Lease:
		return l.damageLease(e)
	case description.Record:
		file, stray := "config.v1", "pods.v1/"+strayID.Name()
		if e.Pod != 0 {
			file = "pods.v1/" + e.Pod.Name()
		}
		const in = "cd /run/sluice-ovs/sluice0; "
		return damage{
			view:   in + "grep -r '' config.v1 pods.v1 2>&1 || true",
			remove: l.script(in+"rm %s", file), alter: l.script(in+"sed -i s/10.128/10.129/ %s", file), stray: l.script(in+"cp %s %s", file, stray),
		}
	}
	return l.damageKernel(element, random)
}

var strayID = model.IDOf("sluice0", "stray", "eth0")

func (l *lab) damageFlow(f of.Flow, random *rand.Rand) damage {
	send := func(messages func(*of.Conn) []of.Message) func() {
		return func() {
			conn, err := of.Dial(l.t.Context(), "/run/openvswitch/sluice0.mgmt")
			must(l.t, err)
			defer conn.Close()
			must(l.t, conn.Apply(messages(conn)...))
		}
	}
	altered, stray := f, f
	switch way := random.IntN(3); {
	case way < 2 && strings.Contains(f.Effect(), string(of.Conjunction(0, 0, 0)[:10])): // which allows no other action
		altered.Actions = append(slices.Clone(f.Actions), of.Conjunction(77, 0, 2))
	case way == 0:
		altered.Actions = append(slices.Clone(f.Actions), of.Output(77))
	case way == 1:
		altered.Goto = max(f.Table, f.Goto) + 1
	default:
		altered.Cookie++
	}
	stray.Priority, stray.Cookie = f.Priority+1, oneOf(random, 0, f.Cookie)
	d := damage{
		view: "ovs-ofctl -O OpenFlow14 --no-names --no-stats dump-flows sluice0 | grep -vE ' table=(251,|253, idle)' | sort",
		remove: send(func(conn *of.Conn) []of.Message {
			siblings, err := conn.Exchange(of.List(f.Cookie))
			must(l.t, err)
			messages := []of.Message{of.Delete(f.Cookie)}
			for _, other := range siblings {
				if other.Key() != f.Key() {
					messages = append(messages, of.Add(other))
				}
			}
			return messages
		}),
		reportedAs: f.String(),
	}
	if random.IntN(6) == 0 { // there are hundreds, and one piece of code compares them all
		d.alter = send(func(*of.Conn) []of.Message { return []of.Message{of.Add(altered)} })
		d.stray = send(func(*of.Conn) []of.Message { return []of.Message{of.Add(stray)} })
	}
	return d
}

func (l *lab) damageRow(element reflect.Value, random *rand.Rand) damage {
	d := damage{view: `ovs-vsctl --columns=name,datapath_type,fail_mode,protocols,other_config,external_ids list bridge -- --columns=type list qos -- list-ports sluice0 \
		-- --columns=name,external_ids,qos list port -- --columns=name,type,options,ofport,ofport_request,mtu_request list interface \
		-- --columns=target list controller -- --columns=timeouts list ct_timeout_policy | sort`}
	vsctl := func(format string, args ...any) func() { return l.script("ovs-vsctl "+format+" 2>&1", args...) }
	switch e := element.Interface().(type) {
	case bridge.Settings:
		d.remove = vsctl("del-br sluice0")
		d.alter = vsctl("set bridge sluice0 fail_mode=standalone protocols=OpenFlow10 other_config:hwaddr=02:00:00:00:00:01 external_ids:sluice-v1-network=theirs")
	case bridge.Port:
		d.remove = vsctl("remove bridge sluice0 ports $(ovs-vsctl get port %s _uuid)", e.Name)
		d.stray = vsctl("add-port sluice0 %s -- set interface %[1]s type=internal", model.VethPrefix+"stray")
		switch e.Type {
		case "internal":
			d.alter = vsctl("set interface sluice0 mtu_request=1300")
		case "vxlan":
			d.alter = vsctl("set interface %s options:dst_port=4790 options:key=7", e.Name)
		default:
			d.alter = func() {
				vsctl("del-port %s", e.Name)()
				vsctl("add-port %s %s -- set interface %[2]s ofport_request=77", oneOf(random, "other", "sluice0"), e.Name)()
			}
		}
	case string:
		row := fmt.Sprintf("$(ovs-vsctl --bare --columns=_uuid find controller 'target=%q')", e)
		d.remove = vsctl("remove bridge sluice0 controller %s", row)
		d.alter = vsctl(`set controller %s 'target="%sx"'`, row, e)
		d.stray = vsctl(`-- --id=@c create controller 'target="%s"' -- add bridge sluice0 controller @c`, oneOf(random, e+"x", "unix:/run/openvswitch/nobody"))
	case bridge.Timeouts:
		d.remove = vsctl("del-zone-tp netdev zone=%d", e.Zone)
		d.alter = func() { d.remove(); vsctl("add-zone-tp netdev zone=%d udp_multiple=30", e.Zone)() }
	}
	return d
}

func (l *lab) damageFirewall(element reflect.Value, inPolicyTable bool, random *rand.Rand) damage {
	// A line for each chain and set, since their order means nothing.
	const view = `for name in sluice-sluice0 sluice-sluice0.policy; do
		nft -s list table inet $name | sed 's/^[t}].*//' | awk -v RS= '{gsub(/\n/, " ")} 1' | sort
	done`
	d, table := damage{view: view}, "inet sluice-sluice0"
	if inPolicyTable {
		table += ".policy"
	}
	nft := func(format string, args ...any) func() {
		return l.script("nft \"%s\"", strings.ReplaceAll(fmt.Sprintf(format, args...), "TABLE", table))
	}
	switch e := element.Interface().(type) {
	case firewall.Chain:
		d.remove = nft("flush chain TABLE %s; delete chain TABLE %[1]s", e.Name)
		d.alter = oneOf(random, nft("chain TABLE %s { policy drop; }", e.Name), nft("add table TABLE { flags dormant; }"))
		if e.Type == "" { // others jump to it, and it has no policy
			d.remove, d.alter = nft("flush table TABLE; delete chain TABLE %s", e.Name), nil
		}
		d.stray = nft("add chain TABLE stray { type filter hook forward priority 1; policy drop; }")
	case firewall.Rule:
		at := fmt.Sprintf(`TABLE %s handle $(nft -a list chain TABLE %[1]s | sed -n "s/.*comment .%s. # handle //p")`, e.Chain, e.Comment)
		d.remove = nft("delete rule %s", at)
		d.alter = nft(`replace rule %s meta mark 7 return comment \"%s\"`, at, e.Comment)
		d.stray = nft(`insert rule %s accept %s`, at, oneOf(random, "", `comment \"theirs\"`))
	case firewall.Set:
		d.remove = nft("flush table TABLE; delete set TABLE %s", e.Name)
		d.alter = func() {
			d.remove()
			nft("add set TABLE %s { type %s; }", e.Name, map[bool]string{true: "ipv4_addr", false: "ipv6_addr"}[e.Type == "ipv6_addr"])()
		}
		d.stray = nft("add set TABLE stray { type ipv4_addr; }")
	case firewall.Element:
		d.remove = nft("flush set TABLE %s", e.Set)
		d.stray = nft("add element TABLE %s { %s }", e.Set, map[bool]string{true: "203.0.113.1", false: "2001:db8::1"}[e.Addr.Is4()])
		if !e.Addr.IsValid() {
			d.stray = nft("add element TABLE %s { 02:00:00:00:00:01 }", e.Set)
		}
		d.alter = func() { d.remove(); d.stray() }
	}
	return d
}

func (l *lab) damageLease(e description.Lease) damage {
	change := func(f func(*state.Table) error) func() {
		return func() {
			store := l.NewStore()
			defer store.Close()
			table, _, err := store.LockTable(l.t.Context())
			must(l.t, err)
			must(l.t, f(table))
		}
	}
	return damage{
		view:   "od -An -v -w32 -j32 -t x8 /run/sluice-ovs/sluice0/slots.v1 | cut -c-51 | grep -n '^ 00[4-7]............. 0000000000000000' || true",
		remove: change(func(t *state.Table) error { return t.Free(e.Slot) }),
		alter:  change(func(t *state.Table) error { return t.Take(e.Slot, strayID) }),
		stray: change(func(t *state.Table) error {
			return t.Rebuild(0, map[int]model.ID{e.Slot: e.Pod, e.Slot + 1: strayID}, false)
		}),
	}
}
