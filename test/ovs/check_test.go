package ovs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func TestCheckNamesTheCause(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	for i, c := range []struct{ damage, want string }{
		{"ip -n POD addr del ADDR4/24 dev eth0", "address ADDR4/24 is gone"},
		{"ip -n POD addr del ADDR6/64 dev eth0", "address ADDR6/64 is gone"},
		{"ip -n POD route del default", "route to 0.0.0.0/0 is gone"},
		{"ip -n POD link set eth0 down", "eth0 is down"},
		{"ip -n POD link set eth0 address 02:00:00:00:00:01", "MAC address 02:00:00:00:00:01"},
		{"ip link del VETH", "eth0 is gone"},
		{"ip link set VETH down", "VETH is down"},
		{"ovs-vsctl del-port VETH", "port VETH is gone"},
		{"ovs-vsctl set interface VETH ofport_request=77", "has number 77"},
		{"ovs-ofctl del-flows sluice0 ipv6,ipv6_dst=ADDR6", "pod's flows are gone"},
		{"ovs-ofctl del-flows sluice0", "pod's flows are gone"},
		{"ovs-ofctl del-flows sluice0 table=65", "shared flows are gone"},
		{"ip link set sluice0 down", "through sluice0 is gone"},
		{"nft flush ruleset", "nftables table sluice-sluice0"},
		{"nft flush table inet sluice-sluice0", "nftables table sluice-sluice0"},
		{"ip addr del fd00:128:1::1/64 dev sluice0", "fd00:128:1::1"},
	} {
		t.Run(c.damage, func(t *testing.T) {
			s := s.in(t)
			p := s.MustAdd("shop", fmt.Sprint("pod", i))
			s.check(p)
			fill := strings.NewReplacer("POD", p.Runtime.ContainerID, "VETH", vethOf(p), "ADDR4", p.Addr(v4).String(), "ADDR6", p.Addr(v6).String())
			s.sh("%s", fill.Replace(c.damage))
			wantError(t, s.Check(rig.Context(t), p), 0, fill.Replace(c.want))

			s.del(p)
			s.del(p)
			s.wantTraces(nil)
			s.Must("ovs-ofctl", "del-flows", "sluice0") // for the next ADD to start afresh
		})
	}
}

func TestCheckWithoutAPodOrASwitch(t *testing.T) {
	t.Parallel()
	s := newSite(t, nil)
	p, ctx := s.MustAdd("shop", "pod"), rig.Context(t)
	wantError(t, s.Check(ctx, s.Pod("shop", "never-added")), types.ErrUnknownContainer, "ADD it first")
	s.kill(node.VSwitchd)
	wantError(t, s.Check(ctx, p), types.ErrTryAgainLater, "is not running", "ovs-vswitchd")
	s.kill(node.OVSDBServer)
	wantError(t, s.Check(ctx, p), types.ErrTryAgainLater, "ovsdb-server is not running")
}
