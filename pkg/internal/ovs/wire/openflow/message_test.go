package openflow_test

import (
	"encoding/hex"
	"net"
	"net/netip"
	"os/exec"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/node"
)

// decode returns what ovs-ofctl makes of a message, on one line.
func decode(t *testing.T, m of.Message) string {
	t.Helper()
	ofctl, err := node.LookPath("ovs-ofctl")
	if err != nil {
		t.Fatal(err)
	}
	out, err := exec.CommandContext(t.Context(), ofctl, "ofp-print", hex.EncodeToString(m)).CombinedOutput()
	if err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	return strings.Join(strings.Fields(strings.ReplaceAll(string(out), " (OF1.4) (xid=0x0)", "")), " ")
}

var (
	ipv4, ipv6, arp = of.EthType.Is(0x0800), of.EthType.Is(0x86dd), of.EthType.Is(0x0806)

	mac1, mac2 = net.HardwareAddr{2, 0, 0, 0, 0, 1}, net.HardwareAddr{2, 0, 0, 0, 0, 2}
	addr4      = netip.MustParseAddr("192.0.2.1")
	addr6      = netip.MustParseAddr("2001:db8::1")
	prefix     = netip.MustParsePrefix
)

func TestMatchesAsOfctlReadsThem(t *testing.T) {
	type terms = []of.Term
	for _, c := range []struct {
		match terms
		want  string
	}{
		{terms{of.InPort.Is(32768)}, "in_port=32768"},
		{terms{of.InPort.Is(of.PortLocal)}, "in_port=LOCAL"},
		{terms{of.EthSrc.MAC(mac1), of.EthDst.MAC(mac2), of.VLAN.Is(0)}, "vlan_tci=0x0000/0x1fff,dl_src=02:00:00:00:00:01,dl_dst=02:00:00:00:00:02"},
		{terms{ipv4, of.IPv4Src.Addr(addr4), of.IPv4Dst.In(prefix("10.128.1.7/23"))}, "ip,nw_src=192.0.2.1,nw_dst=10.128.0.0/23"},
		{terms{ipv4, of.IPv4Dst.In(prefix("192.0.2.1/32"))}, "ip,nw_dst=192.0.2.1"},
		{terms{ipv4, of.IPv4Dst.In(prefix("0.0.0.0/0"))}, "ip"},
		{terms{ipv6, of.IPv6Src.Addr(addr6), of.IPv6Dst.In(prefix("fd00::/61"))}, "ipv6,ipv6_src=2001:db8::1,ipv6_dst=fd00::/61"},
		{terms{ipv4, of.IPProto.Is(17), of.UDPDst.Is(4789)}, "udp,tp_dst=4789"},
		{terms{ipv4, of.IPProto.Is(1), of.ICMPv4Type.Is(5)}, "icmp,icmp_type=5"},
		{terms{ipv6, of.IPProto.Is(58), of.ICMPv6Type.Is(135), of.NDTarget.Addr(addr6)}, "icmp6,icmp_type=135,nd_target=2001:db8::1"},
		{terms{arp, of.ARPOp.Is(1), of.ARPSrcIP.Addr(addr4), of.ARPDstIP.Addr(addr4.Next())}, "arp,arp_spa=192.0.2.1,arp_tpa=192.0.2.2,arp_op=1"},
		{terms{arp, of.ARPSrcMAC.MAC(mac1), of.ARPDstMAC.MAC(mac2)}, "arp,arp_sha=02:00:00:00:00:01,arp_tha=02:00:00:00:00:02"},
		{terms{of.Reg0.Is(1), of.Reg1.Is(2), of.Reg2.Is(3), of.Reg3.Is(0xffffff)}, "reg0=0x1,reg1=0x2,reg2=0x3,reg3=0xffffff"},
		{terms{of.TunnelID.Is(0xfedcba9876543210), of.TunnelIPv4Src.Addr(addr4), of.TunnelIPv4Dst.Addr(addr4.Next())}, "tun_id=0xfedcba9876543210,tun_src=192.0.2.1,tun_dst=192.0.2.2"},
		{terms{of.TunnelIPv6Src.Addr(addr6), of.TunnelIPv6Dst.Addr(addr6.Next())}, "tun_ipv6_src=2001:db8::1,tun_ipv6_dst=2001:db8::2"},
		{terms{of.CTState.Bits(of.CTTracked|of.CTReply, of.CTInvalid), of.CTMark.Is(1)}, "ct_state=+rpl-inv+trk,ct_mark=0x1"},
	} {
		want := "OFPT_FLOW_MOD: ADD priority=1," + c.want + " actions=drop"
		if diff := cmp.Diff(want, decode(t, of.Add(of.Flow{Priority: 1, Match: c.match}))); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func TestActionsAsOfctlReadsThem(t *testing.T) {
	for _, c := range []struct {
		action of.Action
		want   string
	}{
		{of.Output(32768), "output:32768"},
		{of.Output(of.PortIn), "IN_PORT"},
		{of.Output(of.PortLocal), "LOCAL"},
		{of.OutputTo(of.Reg2), "output:NXM_NX_REG2[0..15]"},
		{of.Set(of.Reg1.Is(10)), "set_field:0xa->reg1"},
		{of.Set(of.EthDst.MAC(mac1)), "set_field:02:00:00:00:00:01->eth_dst"},
		{of.Set(of.TunnelIPv6Dst.Addr(addr6)), "set_field:2001:db8::1->tun_ipv6_dst"},
		{of.Copy(of.IPv4Src, of.IPv4Dst), "move:NXM_OF_IP_SRC[]->NXM_OF_IP_DST[]"},
		{of.Copy(of.TunnelID, of.Reg0), "move:NXM_NX_TUN_ID[0..31]->NXM_NX_REG0[]"},
		{of.Copy(of.Reg0, of.TunnelID), "move:NXM_NX_REG0[]->NXM_NX_TUN_ID[0..31]"},
		{of.Conntrack{Zone: 23552, Table: 60}.Action(), "ct(table=60,zone=23552)"},
		{of.Conntrack{Zone: 23552, Commit: true, Mark: 1}.Action(), "ct(commit,zone=23552,exec(set_field:0x1->ct_mark))"},
		{of.Learn{Cookie: 7, Table: 9, HardTimeout: 30, Specs: []of.Spec{of.MatchLowBits(of.Reg1, of.Reg1, 12)}}.Action(), "learn(table=9,hard_timeout=30,priority=0,cookie=0x7,NXM_NX_REG1[0..11])"},
		{
			of.Learn{Table: 9, IdleTimeout: 5, Limit: 3, Specs: []of.Spec{of.MatchTerm(of.EthType.Is(0x0800)), of.MatchField(of.Reg1, of.Reg2), of.SetBit(of.Reg0, 4)}}.Action(),
			"learn(table=9,idle_timeout=5,priority=0,limit=3,eth_type=0x800,NXM_NX_REG1[]=NXM_NX_REG2[],load:0x1->NXM_NX_REG0[4])",
		},
		{of.Conntrack{Zone: 1, NAT: true}.Action(), "ct(zone=1,nat)"},
		{of.Conntrack{Zone: 1, Commit: true, SNAT: addr4, Mark: 1}.Action(), "ct(commit,zone=1,nat(src=192.0.2.1),exec(set_field:0x1->ct_mark))"},
	} {
		// The action that follows is read only if this one's length and padding are right.
		flow := of.Flow{Priority: 1, Match: []of.Term{ipv4}, Actions: []of.Action{c.action, of.Output(1)}}
		if diff := cmp.Diff("OFPT_FLOW_MOD: ADD priority=1,ip actions="+c.want+",output:1", decode(t, of.Add(flow))); diff != "" {
			t.Errorf("-want +got:\n%s", diff)
		}
	}
}

func TestMessagesAsOfctlReadsThem(t *testing.T) {
	flow := of.Flow{Cookie: 0x1100000000000007, Table: 10, Priority: 300, Actions: []of.Action{of.Output(1)}, Goto: 30}
	messages := append(of.Bundle(of.Delete(0)), of.Add(flow), of.Delete(flow.Cookie), of.List(flow.Cookie), of.ListAll())
	want := []string{
		"OFPT_BUNDLE_CONTROL: bundle_id=0x1 type=OPEN_REQUEST flags=atomic ordered",
		"OFPT_BUNDLE_ADD_MESSAGE: bundle_id=0x1 flags=atomic ordered OFPT_FLOW_MOD: DEL table:255 priority=0 cookie:0x0/0xffffffffffffffff actions=drop",
		"OFPT_BUNDLE_CONTROL: bundle_id=0x1 type=COMMIT_REQUEST flags=atomic ordered",
		"OFPT_FLOW_MOD: ADD table:10 priority=300 cookie:0x1100000000000007 actions=output:1,goto_table:30",
		"OFPT_FLOW_MOD: DEL table:255 priority=0 cookie:0x1100000000000007/0xffffffffffffffff actions=drop",
		"OFPST_FLOW request:", // ovs-ofctl does not print its cookie
		"OFPST_FLOW request:",
	}
	var got []string
	for _, m := range messages {
		got = append(got, decode(t, m))
	}
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("-want +got:\n%s", diff)
	}
}
