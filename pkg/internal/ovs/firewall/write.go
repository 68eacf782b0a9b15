package firewall

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/nftables"
	"github.com/google/nftables/userdata"
	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// Name returns the name of a bridge's table, which is in the inet family.
func Name(bridge string) string { return "sluice-" + bridge }

func tableOf(name string) *nftables.Table {
	return &nftables.Table{Name: name, Family: nftables.TableFamilyINet}
}

// Replace writes a whole table in one transaction. It removes one that is to have no chain.
func Replace(name string, t Table) error {
	if len(t.Chains) > 0 && transact(name, t.rewrite) == nil {
		return nil
	}
	// It is gone or dormant, or has something of another's that holds on to a chain or a set.
	return transact(name, func(conn *nftables.Conn, table *nftables.Table) error {
		conn.AddTable(table) // or deleting it would fail the first time
		if conn.DelTable(table); len(t.Chains) > 0 {
			conn.AddTable(table)
		}
		return t.add(conn, table)
	})
}

// rewrite keeps the base chains, and the sets that packets fill. While a base chain is being
// replaced the kernel has both on its hook, and a packet can pass each at a moment when it has no rules.
func (t Table) rewrite(conn *nftables.Conn, table *nftables.Table) error {
	chains, err := readChains(conn, table)
	if err != nil || len(chains) == 0 || chains[0].Dormant {
		return cmp.Or(err, errors.New("it has no chain to keep"))
	}
	sets, err := conn.GetSets(table)
	if err != nil {
		return err
	}
	conn.FlushTable(table)
	for _, c := range chains {
		if c.Type == "" || !slices.Contains(t.Chains, c) {
			conn.DelChain(&nftables.Chain{Table: table, Name: c.Name})
		}
	}
	for _, s := range sets {
		if !s.Anonymous && (!s.Dynamic || !slices.Contains(t.Sets, setOf(s))) {
			conn.DelSet(s)
		}
	}
	return t.add(conn, table)
}

func (t Table) add(conn *nftables.Conn, table *nftables.Table) error {
	for _, s := range t.Sets {
		set := &nftables.Set{Table: table, Name: s.Name, Interval: s.Interval, KeyType: setTypes[s.Type]}
		if s.Dynamic {
			set.Dynamic, set.HasTimeout, set.Timeout, set.Size = true, true, denialLife, maxDenials
		}
		if err := conn.AddSet(set, nil); err != nil {
			return err
		}
	}
	for _, c := range t.Chains {
		chain := &nftables.Chain{Table: table, Name: c.Name}
		if c.Type != "" {
			chain.Type, chain.Hooknum, chain.Priority = c.Type, &c.Hook, &c.Priority
		}
		conn.AddChain(chain)
	}
	for _, r := range t.Rules {
		comment := userdata.AppendString(nil, userdata.TypeComment, r.Comment)
		conn.AddRule(&nftables.Rule{Table: table, Chain: &nftables.Chain{Name: r.Chain}, Exprs: r.Exprs, UserData: comment})
	}
	return inChunks(table, t.Elements, conn.SetAddElements)
}

// ReplacePolicies is [Replace] for a table of [OfPolicies]. Its counters go on from where they were.
func ReplacePolicies(bridge string, t Table) error {
	t.countOn(bridge)
	return Replace(PolicyName(bridge), t)
}

// UpdatePeers adds and removes elements of [OfPeers] in one transaction.
func UpdatePeers(bridge string, add, remove []Element) error {
	return transact(Name(bridge), func(conn *nftables.Conn, table *nftables.Table) error {
		// Deleting an element that is not there would fail the rest.
		if err := inChunks(table, slices.Concat(add, remove), conn.SetAddElements); err != nil {
			return err
		}
		return inChunks(table, remove, conn.SetDeleteElements)
	})
}

func transact(name string, build func(*nftables.Conn, *nftables.Table) error) error {
	conn, err := nftables.New(nftables.WithSockOptions(enlarge, limitWait))
	if err == nil {
		err = build(conn, tableOf(name))
	}
	if err == nil {
		err = conn.Flush()
	}
	if err != nil {
		return fmt.Errorf("writing the nftables table %s, which needs nf_tables with NAT and fib for the inet family: %w", name, err)
	}
	return nil
}

// limitWait is needed because the library waits for an answer to each message, and the kernel may give one for the whole batch.
func limitWait(conn *netlink.Conn) error { return conn.SetDeadline(time.Now().Add(20 * time.Second)) }

// enlarge makes room for a whole transaction, which is sent as one datagram, and for its acknowledgements.
func enlarge(conn *netlink.Conn) error {
	raw, err := conn.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) {
		for _, option := range []int{unix.SO_SNDBUFFORCE, unix.SO_RCVBUFFORCE} {
			_ = unix.SetsockoptInt(int(fd), unix.SOL_SOCKET, option, 64<<20) // refused in a user namespace, where small tables still fit
		}
	})
}

// inChunks keeps each message within the 64 KiB that a netlink attribute can hold.
func inChunks(table *nftables.Table, elements []Element, send func(*nftables.Set, []nftables.SetElement) error) error {
	bySet := map[string][]nftables.SetElement{}
	for _, e := range elements {
		bySet[e.Set] = append(bySet[e.Set], nftables.SetElement{Key: e.key(), IntervalEnd: e.End})
	}
	for name, all := range bySet {
		for chunk := range slices.Chunk(all, 1000) {
			if err := send(&nftables.Set{Table: table, Name: name}, chunk); err != nil {
				return err
			}
		}
	}
	return nil
}
