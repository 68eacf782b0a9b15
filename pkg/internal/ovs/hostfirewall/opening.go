package hostfirewall

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/google/nftables"
	"github.com/google/nftables/binaryutil"
	"github.com/google/nftables/expr"
	"github.com/google/nftables/userdata"
	"github.com/google/nftables/xt"
	"golang.org/x/sys/unix"
)

// A Chain is one of another program's, on the forward hook.
type Chain struct {
	Family      nftables.TableFamily
	Table, Name string
	Legacy      bool // it is one of iptables-legacy
}

func (c Chain) String() string {
	if c.Legacy {
		return fmt.Sprintf("the chain %s of %s", c.Name, c.program())
	}
	return fmt.Sprintf("the chain %s of the table %s %s", c.Name, c.family(), c.Table)
}

func (c Chain) family() string {
	return map[nftables.TableFamily]string{nftables.TableFamilyIPv4: "ip", nftables.TableFamilyIPv6: "ip6", nftables.TableFamilyINet: "inet"}[c.Family]
}

// program is for a chain of iptables.
func (c Chain) program() string {
	if c.Legacy {
		return legacyProgram(c.Family) + "-legacy"
	}
	return legacyProgram(c.Family)
}

// Carries reports whether packets of an IP version pass the chain.
func (c Chain) Carries(ipv6 bool) bool {
	return c.Family == nftables.TableFamilyINet || ipv6 == (c.Family == nftables.TableFamilyIPv6)
}

// ofIPTables is true of a chain that must stay in a form that iptables can read.
func (c Chain) ofIPTables() bool {
	return c.Family != nftables.TableFamilyINet && slices.Contains([]string{"INPUT", "FORWARD", "OUTPUT"}, c.Name)
}

// An Opening is our rules in such a chain.
type Opening struct {
	Chain
	Rules []string // what each is for
	Early bool     // one comes before a rule of the chain's own, and so overrides it
}

// The rules. Each has the comment "sluice-<bridge>: " and one of these.
const (
	fromPods = "from pods"
	toPods   = "to pods"
	replies  = "replies to pods"
	services = "services to pods"
)

func commentPrefix(bridge string) string { return "sluice-" + bridge + ": " }

// Open returns the opening for a chain. If the pods are masqueraded, nothing outside knows their addresses, and
// only replies and what a service leads to them need to come in.
func Open(c Chain, masquerade bool) Opening {
	if masquerade {
		return Opening{Chain: c, Rules: []string{fromPods, replies, services}}
	}
	return Opening{Chain: c, Rules: []string{fromPods, toPods}}
}

var ipFamilies = []nftables.TableFamily{nftables.TableFamilyIPv4, nftables.TableFamilyIPv6}

// Read returns the chains whose policy is drop, and the openings that a bridge has in any chain.
func Read(bridge string) (dropping []Chain, have []Opening, err error) {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return nil, nil, err
	}
	defer func() { _ = conn.CloseLasting() }()
	// kube-proxy may have tens of thousands of chains in the other two families, so there they are asked for by name.
	chains, err := conn.ListChainsOfTableFamily(nftables.TableFamilyINet)
	for _, c := range slices.Concat(chains, filterChains(conn, "FORWARD"), filterChains(conn, "forward")) {
		if c.Hooknum == nil || *c.Hooknum != *nftables.ChainHookForward || strings.HasPrefix(c.Table.Name, "sluice-") {
			continue
		}
		o := Opening{Chain: Chain{Family: c.Table.Family, Table: c.Table.Name, Name: c.Name}}
		_, comments, listErr := o.list()
		o.find(bridge, comments)
		err = errors.Join(err, listErr)
		if drops(c) {
			dropping = append(dropping, o.Chain)
		}
		if len(o.Rules) > 0 {
			have = append(have, o)
		}
	}
	for _, family := range ipFamilies {
		o := Opening{Chain: Chain{Family: family, Table: "filter", Name: "FORWARD", Legacy: true}}
		lines := listLegacy(family, o.Name)
		if _, comments := legacyRules(lines); o.find(bridge, comments) {
			have = append(have, o)
		}
		if slices.ContainsFunc(lines, func(words []string) bool { return slices.Equal(words, []string{"-P", o.Name, "DROP"}) }) {
			dropping = append(dropping, o.Chain)
		}
	}
	if err != nil {
		err = fmt.Errorf("listing the node's nftables chains: %w", err)
	}
	return dropping, have, err
}

// Check is as much of [Read] as every ADD can afford. It returns an error if iptables' FORWARD drops, and has no opening.
func Check(bridge string, ipv4, ipv6 bool) error {
	conn, err := nftables.New(nftables.AsLasting())
	if err != nil {
		return err
	}
	defer func() { _ = conn.CloseLasting() }()
	for _, c := range filterChains(conn, "FORWARD") {
		chain := Chain{Family: c.Table.Family, Table: c.Table.Name, Name: c.Name}
		if carries := ipv4 && chain.Carries(false) || ipv6 && chain.Carries(true); !carries || !drops(c) {
			continue
		}
		if _, comments, err := chain.list(); err == nil && !new(Opening).find(bridge, comments) {
			return fmt.Errorf("%s drops the pods' packets", chain)
		}
	}
	return nil
}

func filterChains(conn *nftables.Conn, name string) (chains []*nftables.Chain) {
	for _, family := range ipFamilies {
		if c, err := conn.ListChain(&nftables.Table{Name: "filter", Family: family}, name); err == nil { // most nodes lack some
			chains = append(chains, c)
		}
	}
	return chains
}

func drops(c *nftables.Chain) bool { return c.Policy != nil && *c.Policy == nftables.ChainPolicyDrop }

// Set makes these the bridge's rules in the chain. With none, it removes them.
func (o Opening) Set(bridge string) error {
	set := o.setRules
	if o.Legacy {
		set = o.setLegacyRules
	}
	if err := set(bridge); err != nil {
		return fmt.Errorf(`changing the pods' rules in %s: %w; accept their traffic there yourself, and set "allowForwarding": false`, o.Chain, err)
	}
	return nil
}

func (o Opening) setRules(bridge string) error {
	conn, err := nftables.New()
	if err != nil {
		return err
	}
	table := &nftables.Table{Name: o.Table, Family: o.Family}
	chain := &nftables.Chain{Table: table, Name: o.Name}
	handles, comments, err := o.list()
	if err != nil {
		return err
	}
	for i, comment := range comments {
		if strings.HasPrefix(comment, commentPrefix(bridge)) {
			err = errors.Join(err, conn.DelRule(&nftables.Rule{Table: table, Chain: chain, Handle: handles[i]}))
		}
	}
	for _, purpose := range o.Rules {
		conn.AddRule(&nftables.Rule{
			Table: table, Chain: chain, Exprs: append(o.match(bridge, purpose), &expr.Counter{}, &expr.Verdict{Kind: expr.VerdictAccept}),
			UserData: userdata.AppendString(nil, userdata.TypeComment, commentPrefix(bridge)+purpose),
		})
	}
	return errors.Join(err, conn.Flush())
}

// The bits of a connection's state and status, and the one that iptables' conntrack match has for the latter.
const (
	established, related, isNew = 1 << 1, 1 << 2, 1 << 3
	statusDNAT, xtStateDNAT     = 1 << 5, 1 << 7
)

func (c Chain) match(bridge, purpose string) []expr.Any {
	link := expr.MetaKeyOIFNAME
	if purpose == fromPods {
		link = expr.MetaKeyIIFNAME
	}
	match := []expr.Any{&expr.Meta{Key: link, Register: 1}, &expr.Cmp{Register: 1, Data: linkName(bridge)}}
	key, bits, xtBits := expr.CtKeySTATE, uint32(established|related), uint16(established|related)
	switch purpose {
	case fromPods, toPods:
		return match
	case services:
		key, bits, xtBits = expr.CtKeySTATUS, statusDNAT, xtStateDNAT
	}
	if c.ofIPTables() {
		info := xt.ConntrackMtinfo2{ConntrackMtinfoBase: xt.ConntrackMtinfoBase{MatchFlags: uint16(xt.ConntrackState)}, StateMask: xtBits}
		return append(match, &expr.Match{Name: "conntrack", Rev: 3, Info: &xt.ConntrackMtinfo3{ConntrackMtinfo2: info}})
	}
	return append(match, &expr.Ct{Key: key, Register: 1},
		&expr.Bitwise{SourceRegister: 1, DestRegister: 1, Len: 4, Mask: word(bits), Xor: word(0)}, &expr.Cmp{Op: expr.CmpOpNeq, Register: 1, Data: word(0)})
}

func linkName(name string) []byte {
	padded := make([]byte, unix.IFNAMSIZ)
	copy(padded, name)
	return padded
}

func word(n uint32) []byte { return binaryutil.NativeEndian.PutUint32(n) }
