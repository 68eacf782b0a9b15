// Package ovs_test tests the OVS delegate from outside, on real Open vSwitch.
//
//	    outside  192.0.2.100, 2001:db8::100
//	───────┬──────────┬───────  a bridge in the outside host
//	     node 1     node 2 …    192.0.2.N, 2001:db8::N
//	     sluice0    sluice0     10.128.N.0/24, fd00:128:N::/64
//	     │  │  │    │  │  │
//	      pods       pods
//
// The userspace datapath is used unless SLUICE_TEST_DATAPATH is "system".
package ovs_test

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

var (
	datapath  = cmp.Or(os.Getenv("SLUICE_TEST_DATAPATH"), "netdev")
	userspace = datapath == "netdev"
)

// The indexes of a dual-stack pod's addresses.
const v4, v6 = 0, 1

var families = []int{v4, v6}

// keys are those of a sluice-ovs entry, each with its value in JSON. An empty
// value takes a default key away.
type keys map[string]string

// tenants has two tenants. Other namespaces are unlisted, or global by default.
const tenants = `[{"id": 10, "namespaces": ["shop", "shop-*"]}, {"id": 16000000, "namespaces": ["bank", "shop-bank"]}]`

const (
	portmap   = `{"type": "portmap", "capabilities": {"portMappings": true}}`
	bandwidth = `{"type": "bandwidth", "capabilities": {"bandwidth": true}}`
)

// A site is a node with Open vSwitch and one network.
type site struct {
	*rig.Node
	*rig.Network
	t        *testing.T
	number   int
	conflist string
}

func newNode(t *testing.T, number int) *site {
	t.Helper()
	return &site{Node: rig.NewNode(t, node.Options{OVS: true, KernelDatapath: !userspace}), t: t, number: number}
}

// newSite starts a node that has no uplink. Its network is dual-stack and wrapped.
func newSite(t *testing.T, k keys, chained ...string) *site {
	t.Helper()
	return newNode(t, 1).wrapped(k, chained...)
}

func subnetsOf(number int) string {
	return fmt.Sprintf(`["10.128.%d.0/24", "fd00:128:%[1]d::/64"]`, number)
}

func (s *site) entry(k keys) string {
	all := keys{"type": `"sluice-ovs"`, "datapath": `"` + datapath + `"`, "subnets": subnetsOf(s.number)}
	maps.Copy(all, k)
	raw := map[string]json.RawMessage{}
	for key, value := range all {
		if value != "" {
			raw[key] = json.RawMessage(value)
		}
	}
	entry, err := json.Marshal(raw)
	must(s.t, err)
	return string(entry)
}

// wrapped returns the same node with another config.
func (s *site) wrapped(k keys, chained ...string) *site {
	return s.with(`{"type": "sluice", "capabilities": {"portMappings": true, "bandwidth": true}, "delegates": [` +
		strings.Join(append([]string{s.entry(k)}, chained...), ",") + `]}`)
}

func (s *site) unwrapped(k keys) *site { return s.with(s.entry(k)) }

func (s *site) with(plugins string) *site {
	next := *s
	next.conflist = `{"cniVersion": "1.1.0", "name": "pods", "plugins": [` + plugins + `]}`
	next.Network = s.Node.Network(next.conflist)
	return &next
}

// using returns the same node and config, with the plugins of a folder in place of the usual ones.
func (s *site) using(dir string) *site {
	next := *s
	next.Network = s.Node.Network(s.conflist, dir)
	return &next
}

// in returns the site for use in a subtest.
func (s *site) in(t *testing.T) *site {
	next := *s
	next.t, next.Node = t, &rig.Node{Node: s.Node.Node, T: t}
	next.Network = next.Node.Network(s.conflist)
	return &next
}

func (s *site) add(p *rig.Pod) *rig.Pod {
	s.t.Helper()
	must(s.t, s.Add(rig.Context(s.t), p))
	return p
}

func (s *site) del(p *rig.Pod) {
	s.t.Helper()
	must(s.t, s.Del(rig.Context(s.t), p))
}

func (s *site) check(pods ...*rig.Pod) {
	s.t.Helper()
	for _, p := range pods {
		must(s.t, s.Check(rig.Context(s.t), p))
	}
}

// pods makes sandboxes, which are not yet added.
func (s *site) pods(namespace, stem string, n int) []*rig.Pod {
	pods := make([]*rig.Pod, n)
	for i := range pods {
		pods[i] = s.Pod(namespace, fmt.Sprint(stem, i))
	}
	return pods
}

// atOnce runs f for every pod at the same time.
func atOnce(t *testing.T, pods []*rig.Pod, f func(*rig.Pod) error) {
	t.Helper()
	var g errgroup.Group
	for _, p := range pods {
		g.Go(func() error {
			if err := f(p); err != nil {
				return fmt.Errorf("pod %s: %w", p.Runtime.ContainerID, err)
			}
			return nil
		})
	}
	must(t, g.Wait())
}

// sh runs a script in the node.
func (s *site) sh(format string, args ...any) string {
	s.t.Helper()
	return s.Must("sh", "-ec", "PATH=$PATH:/usr/sbin:/sbin; "+fmt.Sprintf(format, args...))
}

// dnat makes the node translate an address as kube-proxy does a ClusterIP.
func (s *site) dnat(backends map[netip.Addr]netip.Addr) {
	s.t.Helper()
	script := "add table inet services; add chain inet services arriving { type nat hook prerouting priority -100; }; " +
		"add chain inet services own { type nat hook output priority -100; }"
	for service, backend := range backends {
		ip := map[bool]string{true: "ip", false: "ip6"}[service.Is4()]
		for _, chain := range []string{"arriving", "own"} {
			script += fmt.Sprintf("; add rule inet services %s %s daddr %s dnat %[2]s to %[4]s", chain, ip, service, backend)
		}
	}
	s.Must("nft", script)
}

// serviceOf returns the service address that [site.expose] gives a pod's address.
func serviceOf(backend netip.Addr) netip.Addr {
	b := backend.AsSlice()
	b[1] = 96
	service, _ := netip.AddrFromSlice(b)
	return service
}

func (s *site) expose(pods ...*rig.Pod) {
	s.t.Helper()
	backends := map[netip.Addr]netip.Addr{}
	for _, p := range pods {
		for i := range p.Result.IPs {
			backends[serviceOf(p.Addr(i))] = p.Addr(i)
		}
	}
	s.dnat(backends)
}

func vethOf(p *rig.Pod) string { return p.Result.Interfaces[0].Name }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// wantError checks an error's text, and its CNI code unless that is given as 0.
func wantError(t *testing.T, err error, code uint, phrases ...string) {
	t.Helper()
	if err == nil {
		t.Fatalf("no error, want one that says %q", phrases)
	}
	if got := rig.Code(err); code != 0 && got != code {
		t.Errorf("the code is %d, want %d: %v", got, code, err)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Errorf("the error does not say %q: %v", phrase, err)
		}
	}
}
