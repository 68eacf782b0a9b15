package node

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
)

// Ping sends one echo request, and waits for its reply until ctx ends.
func (p *Pod) Ping(ctx context.Context, to netip.Addr) error { return ping(ctx, p.Do, to) }

// Ping is [Pod.Ping] from the node itself.
func (n *Node) Ping(ctx context.Context, to netip.Addr) error { return ping(ctx, n.Do, to) }

func ping(ctx context.Context, do func(func() error) error, to netip.Addr) error {
	network, ask, answer := "ip4:1", icmp.Type(ipv4.ICMPTypeEcho), icmp.Type(ipv4.ICMPTypeEchoReply)
	if to.Is6() {
		network, ask, answer = "ip6:58", ipv6.ICMPTypeEchoRequest, ipv6.ICMPTypeEchoReply
	}
	var conn *net.IPConn
	err := do(func() (err error) {
		conn, err = net.ListenIP(network, nil)
		return err
	})
	if err != nil {
		return fmt.Errorf("ping %s: %w", to, err)
	}
	defer func() { _ = conn.Close() }()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()

	echo := &icmp.Echo{ID: rand.IntN(1 << 16), Data: fmt.Append(nil, rand.Uint64())}
	packet, err := (&icmp.Message{Type: ask, Body: echo}).Marshal(nil)
	if err == nil {
		_, err = conn.WriteToIP(packet, &net.IPAddr{IP: to.AsSlice()})
	}
	for buf := make([]byte, 1500); err == nil; {
		var n int
		if n, _, err = conn.ReadFromIP(buf); err != nil {
			break
		}
		if m, _ := icmp.ParseMessage(ask.Protocol(), buf[:n]); m != nil && m.Type == answer && bytes.HasSuffix(buf[:n], echo.Data) {
			return nil
		}
	}
	if ctx.Err() != nil {
		return fmt.Errorf("ping %s: no reply: %w", to, ctx.Err())
	}
	return fmt.Errorf("ping %s: %w", to, err)
}
