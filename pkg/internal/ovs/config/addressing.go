package config

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Addressing says where pods' addresses come from, and where other pods are.
type Addressing struct {
	Subnets      []netip.Prefix // IPv4 first; empty with IPAM
	IPAM         string         // the IPAM plugin's type, if there is one
	ClusterCIDRs []netip.Prefix
	Peers        []model.Peer
}

func (c *Config) getAddressing() (err error) {
	a, o := &c.Addressing, c.Keys
	if a.IPAM, err = ipamType(o); err != nil {
		return err
	}
	if err := cmp.Or(getPrefixes(o, "subnets", &a.Subnets), getPrefixes(o, "clusterCIDRs", &a.ClusterCIDRs)); err != nil {
		return err
	}
	slices.SortFunc(a.Subnets, netip.Prefix.Compare)
	switch {
	case len(a.Subnets) == 0 && a.IPAM == "":
		return cni.BadKey("subnets", `is missing: give this node's pod subnet, such as ["10.128.0.0/23"], or an "ipam" plugin`)
	case len(a.Subnets) > 0 && a.IPAM != "":
		return cni.BadKey("subnets", `and "ipam" are both set: keep one`)
	case len(a.Subnets) > 2 || (len(a.Subnets) == 2 && a.Subnets[0].Addr().Is4() == a.Subnets[1].Addr().Is4()):
		return cni.BadKey("subnets", "has two of one family: give at most one IPv4 and one IPv6 subnet")
	}
	for _, subnet := range a.Subnets {
		if subnet.Addr().BitLen()-subnet.Bits() < 2 {
			return cni.BadKey("subnets", "has %s, which has no room for a gateway and a pod: use at least a /%d", subnet, subnet.Addr().BitLen()-2)
		}
		if !subnet.Addr().Next().IsGlobalUnicast() || subnet.Bits() < 8 {
			return cni.BadKey("subnets", "has %s, which pods cannot use: choose a private range, such as 10.128.0.0/23", subnet)
		}
	}
	return cmp.Or(checkCount("clusterCIDRs", len(a.ClusterCIDRs), MaxClusterCIDRs, "ranges"), c.getPeers())
}

func ipamType(o cni.Object) (string, error) {
	var ipam struct {
		Type string `json:"type"`
	}
	if err := cni.Get(o, "ipam", &ipam); err != nil {
		return "", err
	}
	if strings.ContainsAny(ipam.Type, "/\x00") {
		return "", cni.BadKey("ipam.type", "is %.80q: use the file name of a plugin, without its folder", ipam.Type)
	}
	return ipam.Type, nil
}

func getPrefixes(o cni.Object, key string, dst *[]netip.Prefix) (err error) {
	var texts []string
	if err := cni.Get(o, key, &texts); err != nil {
		return err
	}
	if *dst, err = parsePrefixes(texts); err != nil {
		return cni.BadKey(key, "%v", err)
	}
	return nil
}

// parsePrefixes allows stray spaces, and several prefixes in one string. Its
// error completes a sentence that starts with the key.
func parsePrefixes(texts []string) ([]netip.Prefix, error) {
	prefixes := slices.Grow([]netip.Prefix(nil), len(texts))
	for _, text := range texts {
		p, err := netip.ParsePrefix(text)
		if err != nil {
			if items := configkey.Split(text); len(items) > 0 && items[0] != text {
				more, err := parsePrefixes(items)
				if err != nil {
					return nil, err
				}
				prefixes = append(prefixes, more...)
				continue
			}
		}
		if err != nil || p.Addr().Is4In6() {
			return nil, fmt.Errorf("has %.60q: use CIDR notation, such as 10.128.0.0/23", text)
		}
		if p != p.Masked() {
			return nil, fmt.Errorf("has %s, which is an address within a subnet: write %s", p, p.Masked())
		}
		prefixes = append(prefixes, p)
	}
	return prefixes, nil
}

// CheckPeer returns the reason why a tunnel to the peer could not work.
func (a *Addressing) CheckPeer(p model.Peer) error {
	own := []netip.Prefix{netip.PrefixFrom(p.Address, p.Address.BitLen())}
	switch {
	case !model.IsNodeAddress(p.Address):
		return errors.New("give the node's unicast address, such as 192.0.2.2")
	case len(p.Subnets) == 0 || slices.ContainsFunc(p.Subnets, func(s netip.Prefix) bool { return s.Bits() <= 0 }):
		return errors.New("give the node's pod subnets")
	case Overlap(p.Subnets, a.Subnets):
		return errors.New("its subnets overlap this node's; give each node its own")
	case Overlap(own, p.Subnets) || Overlap(own, a.Subnets):
		return errors.New("its address is in a pod subnet; give its address on the network between the nodes")
	}
	return nil
}

// Overlap reports whether any address is in both lists.
func Overlap(a, b []netip.Prefix) bool {
	return slices.ContainsFunc(a, func(p netip.Prefix) bool { return slices.ContainsFunc(b, p.Overlaps) })
}
