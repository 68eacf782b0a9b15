package network

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"net"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
)

// Trace asks the switch what it would do with a packet. It sends none, and changes nothing.
func (n *Network) Trace(ctx context.Context, probe model.Probe) (model.Trace, error) {
	s := n.open(ctx)
	defer s.close()
	s.giveUpIfHung()
	table, err := s.store.PeekTable()
	if err != nil {
		return model.Trace{}, err
	}
	v, err := s.takeSnapshot(table, forInspection)
	if err != nil {
		return model.Trace{}, s.explain(err)
	}
	entry, err := entryOf(probe, v.inputs)
	if err != nil {
		return model.Trace{}, err
	}
	steps, err := s.ovs.Trace(headersOf(probe) + "," + entry)
	if err != nil {
		return model.Trace{}, fmt.Errorf("asking the switch for a trace: %w", s.explain(err))
	}

	t, source := readTrace(steps)
	t.Warnings = s.policyStatus(v).Warnings
	if harmful := (Inspection{Differences: v.Differences}).Harmful(); len(harmful) > 0 {
		t.Warnings = append(t.Warnings, "the node needs a repair: "+description.Summary(harmful))
	}
	// The switch cannot say what the node's firewall does. If that is as described, the policies can.
	marked := len(source) == 6 && bytes.Equal(source[:2], model.MarkedMAC(0)[:2])
	if t.Outcome == model.ToNode && marked && len(v.have.PolicyFirewall.Rules) > 0 && !v.inputs.Policies.LetOut(binary.BigEndian.Uint32(source[2:]), probe) {
		t.Outcome, t.Reason = model.Dropped, pipeline.DropEgress.String()
	}
	if !s.Config.Flat() {
		for _, namespace := range probe.Namespaces {
			t.Tenants = append(t.Tenants, s.Config.TenantOf(namespace))
		}
	}
	return t, nil
}

var tunnelHeaders = regexp.MustCompile(`^(0x[0-9a-f]{1,6}|0),((?:[0-9a-f]{2}:){5}[0-9a-f]{2}),((?:[0-9a-f]{2}:){5}[0-9a-f]{2})$`)

// entryOf says by which port a probe comes.
func entryOf(p model.Probe, in description.Inputs) (string, error) {
	const forwardedTTL = 63
	if p.Tunnel != "" {
		headers := tunnelHeaders.FindStringSubmatch(p.Tunnel)
		if headers == nil {
			return "", fmt.Errorf("%.80q is not what a trace gives for the tunnel: copy it from the other node's", p.Tunnel)
		}
		for _, peer := range in.Peers {
			if model.NewPrefixSet(peer.Subnets).Covers(model.Host(p.From)) {
				field := map[bool]string{true: "tun_", false: "tun_ipv6_"}[peer.Address.Is4()]
				return fmt.Sprintf("in_port=%d,%ssrc=%s,%[2]sdst=%[3]s,tun_id=%s,dl_src=%s,dl_dst=%s", model.TunnelPort, field, peer.Address, headers[1], headers[2], headers[3]), nil
			}
		}
		return "", fmt.Errorf("no peer of this node has the address %s in its subnets", p.From)
	}
	local := slices.IndexFunc(in.Pods, func(pod description.Pod) bool { return slices.Contains(pod.Addrs(), p.From) })
	switch {
	case p.OwnNode || slices.ContainsFunc(in.Shared(nil).Gateways, func(g model.Gateway) bool { return g.Addr == p.From }):
		return fmt.Sprint("in_port=LOCAL,nw_ttl=", model.VouchedTTL), nil
	case local >= 0 && !p.ViaNode:
		return fmt.Sprintf("in_port=%d,dl_src=%s", in.Pods[local].Port(), in.Pods[local].MAC()), nil
	case local < 0 && model.NewPrefixSet(in.Config.Subnets).Covers(model.Host(p.From)):
		return "", fmt.Errorf("no pod of this node has the address %s", p.From)
	}
	return fmt.Sprint("in_port=LOCAL,nw_ttl=", forwardedTTL), nil
}

func headersOf(p model.Probe) string {
	const clientPort = 50000
	name := cmp.Or(map[uint8]string{unix.IPPROTO_TCP: "tcp", unix.IPPROTO_UDP: "udp", unix.IPPROTO_SCTP: "sctp"}[p.Protocol], "icmp")
	format, ping := "%s,nw_src=%s,nw_dst=%s", ",icmp_type=8"
	if p.To.Is6() {
		format, ping = "%s6,ipv6_src=%s,ipv6_dst=%s", ",icmpv6_type=128"
	}
	if name == "icmp" {
		return fmt.Sprintf(format+ping, name, p.From, p.To)
	}
	return fmt.Sprintf(format+",%[1]s_src=%[4]d,%[1]s_dst=%[5]d", name, p.From, p.To, clientPort, p.Port)
}

var (
	traceEnd      = regexp.MustCompile(`(?m), cookie (0x16[0-9a-f]{14})$|-> output port is (\d+)$|^ +(LOCAL)$`)
	traceTunnelID = regexp.MustCompile(`NXM_NX_TUN_ID\S* is now (\S+)`)
	traceMACs     = regexp.MustCompile(`(?m)^(?:Final flow|Flow): .*dl_src=([0-9a-f:]+),dl_dst=([0-9a-f:]+)`)
)

// readTrace also returns the packet's source MAC at the end. It goes by our own
// flows, since the switch's last line is "drop" for whatever it would put in a tunnel.
func readTrace(steps string) (t model.Trace, source net.HardwareAddr) {
	last := func(pattern *regexp.Regexp) []string {
		all := pattern.FindAllStringSubmatch(steps, -1)
		if len(all) == 0 {
			return make([]string, 3)
		}
		return all[len(all)-1]
	}
	t, macs := model.Trace{V: 1, Outcome: model.Dropped, Steps: steps}, last(traceMACs)
	switch end := traceEnd.FindStringSubmatch(steps); {
	case end == nil:
	case end[1] != "":
		cookie, _ := strconv.ParseUint(end[1], 0, 64) // the pattern has checked it
		t.Reason = pipeline.DropOf(cookie).String()
	case end[3] != "":
		t.Outcome = model.ToNode
	case end[2] == strconv.Itoa(model.TunnelPort):
		t.Outcome, t.Tunnel = model.ToTunnel, strings.Join([]string{last(traceTunnelID)[1], macs[1], macs[2]}, ",")
	default:
		t.Outcome = model.ToPod
	}
	source, _ = net.ParseMAC(macs[1])
	return t, source
}
