// Package trace asks the switch what it does with packets: with one, step by step, and how many it has dropped.
package trace

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// Of asks the switch what it would do with a packet. It sends none, and changes nothing.
func Of(ctx context.Context, n *site.Network, probe model.Probe) (model.Trace, error) {
	s := n.Open(ctx).Within(ctx)
	defer s.Close()
	s, err := s.InForce()
	if err != nil {
		return model.Trace{}, err
	}
	v, err := reconcile.Read(s)
	if err != nil {
		return model.Trace{}, err
	}
	entry, err := entryOf(probe, v.Inputs)
	if err != nil {
		return model.Trace{}, err
	}
	steps, err := s.OVS.Trace(headersOf(probe) + "," + entry)
	if err != nil {
		return model.Trace{}, fmt.Errorf("asking the switch for a trace: %w", s.OVS.Explain(err))
	}

	t, source := readTrace(steps)
	t.Warnings = v.Policies.Warnings
	if harmful := v.Harmful(); len(harmful) > 0 {
		t.Warnings = append(t.Warnings, "the node needs a repair: "+description.Summary(harmful))
	}
	// The switch cannot say what the node's firewall does. If that is as described, the policies can.
	marked := len(source) == 6 && bytes.Equal(source[:2], model.MarkedMAC(0)[:2])
	if t.Outcome == model.ToNode && marked && len(v.Have.PolicyFirewall.Rules) > 0 && !letOut(v.Inputs, probe) {
		t.Outcome, t.Reason = model.Dropped, pipeline.DropEgress.String()
	}
	if !s.Config.Flat() {
		for _, namespace := range probe.Namespaces {
			t.Tenants = append(t.Tenants, s.Config.TenantOf(namespace))
		}
	}
	return t, nil
}

// letOut is the verdict of the node's firewall on what a pod sends.
func letOut(in description.Inputs, p model.Probe) bool {
	i := slices.IndexFunc(in.Pods, func(pod description.Pod) bool { return slices.Contains(pod.Addrs(), p.From) })
	return i >= 0 && in.Policies.RulesOf(in.Pods[i].Pod).Allow(model.Connection{Direction: model.Egress, Peer: p.To, Protocol: p.Protocol, Port: p.Port})
}

// entryOf says by which port a probe comes.
func entryOf(p model.Probe, in description.Inputs) (string, error) {
	const forwardedTTL = 63
	if p.Tunnel != "" {
		headers := strings.Split(p.Tunnel, ",")
		if len(headers) != 3 || strings.Trim(p.Tunnel, "0123456789abcdefx:,") != "" {
			return "", fmt.Errorf("%.80q is not what a trace gives for the tunnel: copy it from the other node's", p.Tunnel)
		}
		for _, peer := range in.Peers {
			if model.SetOf(peer.Subnets).Contains(p.From) {
				field := map[bool]string{true: "tun_", false: "tun_ipv6_"}[peer.Address.Is4()]
				return fmt.Sprintf("in_port=%d,%ssrc=%s,%[2]sdst=%[3]s,tun_id=%s,dl_src=%s,dl_dst=%s,pkt_mark=%#x",
					model.TunnelPort, field, peer.Address, headers[0], headers[1], headers[2], model.EncryptedMark), nil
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
	case local < 0 && model.SetOf(in.Config.Subnets).Contains(p.From):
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

// readTrace also returns the packet's source MAC at the end. It goes by our own
// flows, since the switch's last line is "drop" for whatever it would put in a tunnel.
func readTrace(steps string) (t model.Trace, source net.HardwareAddr) {
	var tunnelID, src, dst string
	for line := range strings.Lines(steps) {
		line = strings.TrimSpace(line)
		cookie, _ := strconv.ParseUint(valueAfter(line, ", cookie "), 0, 64) // most lines have none
		switch port := valueAfter(line, "-> output port is "); {
		case strings.HasPrefix(line, "Flow: ") || strings.HasPrefix(line, "Final flow: "):
			src, dst = cmp.Or(valueAfter(line, "dl_src="), src), cmp.Or(valueAfter(line, "dl_dst="), dst)
		case t.Outcome != "":
		case strings.HasPrefix(line, "-> NXM_NX_TUN_ID"):
			tunnelID = valueAfter(line, " is now ")
		case pipeline.DropOf(cookie) != 0:
			t.Outcome, t.Reason = model.Dropped, pipeline.DropOf(cookie).String()
		case line == "LOCAL":
			t.Outcome = model.ToNode
		case port == strconv.Itoa(model.TunnelPort):
			t.Outcome = model.ToTunnel
		case port != "":
			t.Outcome = model.ToPod
		}
	}
	if t.V, t.Steps, t.Outcome = 1, steps, cmp.Or(t.Outcome, model.Dropped); t.Outcome == model.ToTunnel {
		t.Tunnel = strings.Join([]string{tunnelID, src, dst}, ",")
	}
	source, _ = net.ParseMAC(src)
	return t, source
}

// valueAfter returns what follows a label, up to a comma, or "" if the line lacks the label.
func valueAfter(line, label string) string {
	_, rest, _ := strings.Cut(line, label)
	value, _, _ := strings.Cut(rest, ",")
	return value
}
