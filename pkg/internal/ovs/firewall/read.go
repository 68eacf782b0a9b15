package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Read returns what a table holds, which is nothing if it is gone.
func Read(name string) (Table, error) {
	t, err := read(tableOf(name))
	if err != nil {
		return Table{}, fmt.Errorf("reading the nftables table %s: %w", name, err)
	}
	return t, nil
}

// askForLargeParts reads one answer into the largest buffer that the kernel heeds, which from then on sends a list in parts of
// that size. It walks a chain from its start for each part, so with the library's 4 kB thousands of rules take long.
func askForLargeParts(conn *netlink.Conn) error {
	header := netlink.Header{Type: unix.NFNL_SUBSYS_NFTABLES<<8 | unix.NFT_MSG_GETGEN, Flags: netlink.Request}
	_, sendErr := conn.Send(netlink.Message{Header: header, Data: make([]byte, nl.SizeofNfgenmsg)})
	raw, err := conn.SyscallConn()
	if err = cmp.Or(sendErr, err); err != nil {
		return err
	}
	return raw.Read(func(fd uintptr) bool {
		_, err := unix.Read(int(fd), make([]byte, 32<<10))
		return !errors.Is(err, unix.EAGAIN)
	})
}

func read(table *nftables.Table) (t Table, err error) {
	conn, err := nftables.New(nftables.AsLasting(), nftables.WithSockOptions(askForLargeParts))
	if err != nil {
		return t, err
	}
	defer func() { _ = conn.CloseLasting() }()
	if t.Chains, err = readChains(conn, table); errors.Is(err, errNoTable) {
		return t, nil
	} else if err != nil {
		return t, err
	}
	for _, c := range t.Chains {
		if err := t.readRules(conn, table, &nftables.Chain{Name: c.Name}); err != nil {
			return t, err
		}
	}
	err = t.readSets(conn, table)
	return t, err
}

var errNoTable = errors.New("it is gone")

func readChains(conn *nftables.Conn, table *nftables.Table) (found []Chain, err error) {
	tables, err := conn.ListTablesOfFamily(table.Family)
	i := slices.IndexFunc(tables, func(other *nftables.Table) bool { return other.Name == table.Name })
	if err != nil || i < 0 {
		return nil, cmp.Or(err, errNoTable)
	}
	chains, err := conn.ListChainsOfTableFamily(table.Family)
	for _, c := range chains {
		if c.Table.Name != table.Name {
			continue
		}
		chain := Chain{Name: c.Name, Type: c.Type, Dormant: tables[i].Flags != 0, Drops: c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop}
		if c.Hooknum != nil && c.Priority != nil {
			chain.Hook, chain.Priority = *c.Hooknum, *c.Priority
		}
		found = append(found, chain)
	}
	return found, err
}

func (t *Table) readRules(conn *nftables.Conn, table *nftables.Table, chain *nftables.Chain) error {
	rules, err := conn.GetRules(table, chain)
	previous, seen := "", map[string]bool{"": true}
	for _, r := range rules {
		comment, _ := userdata.GetString(r.UserData, userdata.TypeComment)
		if seen[comment] {
			t.Rules = append(t.Rules, Rule{Chain: chain.Name, Comment: fmt.Sprint("handle ", r.Handle), Exprs: r.Exprs})
			continue
		}
		t.Rules = append(t.Rules, Rule{Chain: chain.Name, Comment: comment, After: previous, Exprs: r.Exprs})
		previous, seen[comment] = comment, true
	}
	return err
}

func setOf(s *nftables.Set) Set {
	return Set{Name: s.Name, Type: s.KeyType.Name, Interval: s.Interval, Dynamic: s.Dynamic}
}

func (t *Table) readSets(conn *nftables.Conn, table *nftables.Table) error {
	sets, err := conn.GetSets(table)
	for _, s := range sets {
		t.Sets = append(t.Sets, setOf(s))
		if s.Dynamic {
			continue
		}
		elements, err := conn.GetSetElements(s)
		if err != nil {
			return err
		}
		for _, e := range elements {
			addr, isIP := netip.AddrFromSlice(e.Key)
			element := Element{Set: s.Name, Addr: addr, End: e.IntervalEnd}
			if !isIP {
				copy(element.MAC[:], e.Key)
			}
			t.Elements = append(t.Elements, element)
		}
	}
	return err
}

// Code is equal for two rules that do the same.
func (r Rule) Code() string {
	var code []byte
	for _, e := range r.Exprs {
		if _, counts := e.(*expr.Counter); counts {
			e = &expr.Counter{}
		} else if ct, ok := e.(*expr.Ct); ok && ct.SourceRegister {
			e = &expr.Ct{Key: ct.Key} // as the library reads it back
		}
		data, _ := expr.Marshal(unix.NFPROTO_INET, e) // one that cannot be written is none of ours
		code = append(append(code, data...), '\n')
	}
	return string(code)
}

// CountRules returns how many rules a bridge's table has. It costs one request,
// where [Read] costs a dozen, so every ADD can afford it. It shows a reload of
// the node's firewall, or a flushed chain.
func CountRules(bridge string) (int, error) {
	req := nl.NewNetlinkRequest(unix.NFNL_SUBSYS_NFTABLES<<8|unix.NFT_MSG_GETRULE, unix.NLM_F_DUMP)
	req.AddData(&nl.Nfgenmsg{NfgenFamily: unix.NFPROTO_INET})
	req.AddData(nl.NewRtAttr(unix.NFTA_RULE_TABLE, nl.ZeroTerminated(Name(bridge))))
	rules, err := req.Execute(unix.NETLINK_NETFILTER, 0)
	if err != nil && !errors.Is(err, nl.ErrDumpInterrupted) { // by a change to any table, such as kube-proxy's
		return 0, fmt.Errorf("reading the nftables table %s: %w", Name(bridge), err)
	}
	return len(rules), nil
}

// CheckRuleCount returns an error unless a network's table should have that many rules.
func CheckRuleCount(n model.Network, count int) error {
	if want := len(rulesOf(n).Rules); count != want {
		return fmt.Errorf("the nftables table %s has %d rules, not %d", Name(n.Bridge), count, want)
	}
	return nil
}

// Bridges returns those for which the node has a table.
func Bridges() (bridges []string) {
	tables, _ := new(nftables.Conn).ListTablesOfFamily(nftables.TableFamilyINet) // a node without nftables has none
	for _, t := range tables {
		if bridge, ok := strings.CutPrefix(strings.TrimSuffix(t.Name, ".policy"), Name("")); ok {
			bridges = append(bridges, bridge)
		}
	}
	return bridges
}
