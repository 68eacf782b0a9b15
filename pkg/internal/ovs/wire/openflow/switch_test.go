package openflow_test

import (
	"errors"
	"fmt"
	"net"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	of "github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/node"
)

// A bridge is an empty one in a real ovs-vswitchd, in a node of its own.
type bridge struct {
	t      *testing.T
	node   *node.Node
	socket string
}

func startBridge(t *testing.T) bridge {
	t.Helper()
	n, err := node.Start(t.Context(), node.Options{OVS: true})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	b := bridge{t, n, n.Path("/run/openvswitch/br0.mgmt")}
	b.sh("ovs-vsctl add-br br0 -- set Bridge br0 datapath_type=netdev fail_mode=secure")
	return b
}

func (b bridge) sh(command string) string {
	b.t.Helper()
	out, err := b.node.Run(b.t.Context(), "sh", "-c", command)
	if err != nil {
		b.t.Fatal(err)
	}
	return out
}

func (b bridge) signal(name string) {
	b.sh("kill -" + name + " $(cat /run/openvswitch/ovs-vswitchd.pid)")
}

func (b bridge) count() int { return strings.Count(b.sh("ovs-ofctl dump-flows --no-stats br0"), "\n") }

func (b bridge) dial() *of.Conn {
	b.t.Helper()
	conn, err := of.Dial(b.t.Context(), b.socket)
	if err != nil {
		b.t.Fatal(err)
	}
	b.t.Cleanup(conn.Close)
	return conn
}

func numbered(cookie uint64, n int) of.Message {
	return of.Add(of.Flow{Cookie: cookie, Table: uint8(n % 3), Priority: uint16(n), Match: []of.Term{of.Reg0.Is(uint64(n))}})
}

func TestAddListAndDelete(t *testing.T) {
	b := startBridge(t)
	conn := b.dial()
	const many, common, rare = 3000, 1, 1<<63 | 1 // their listing takes several replies
	changes := []of.Message{numbered(rare, many+2)}
	for n := range many {
		changes = append(changes, numbered(common, n))
	}
	if all, err := conn.Exchange(append(of.Bundle(changes...), of.ListAll())...); err != nil || len(all) != many+1 || b.count() != many+1 {
		t.Fatalf("listed %d flows, ovs-ofctl %d, %v; want %d", len(all), b.count(), err, many+1)
	}

	one := []string{"0x8000000000000001 table=2,priority=3002,reg0=0x00000bba"}
	for _, step := range []struct {
		name     string
		messages []of.Message
		want     []string
	}{
		{"listing a cookie", []of.Message{of.List(rare)}, one},
		{"deleting the other", []of.Message{of.Delete(common), of.ListAll()}, one},
		{"deleting that one", []of.Message{of.Delete(rare), of.ListAll()}, nil},
	} {
		flows, err := conn.Exchange(step.messages...)
		var got []string
		for _, f := range flows {
			got = append(got, fmt.Sprintf("%#x %s", f.Cookie, f))
		}
		if err != nil || !cmp.Equal(got, step.want) {
			t.Errorf("%s gave %d flows, %v; want %v", step.name, len(got), err, step.want)
		}
	}
}

func TestRefusal(t *testing.T) {
	noPrerequisite := of.Add(of.Flow{Match: []of.Term{of.IPv4Dst.Addr(addr4)}})
	_, err := startBridge(t).dial().Exchange(noPrerequisite)
	const badMatch, badPrerequisite = 4, 9
	if e, ok := errors.AsType[*of.Error](err); !ok || *e != (of.Error{Type: badMatch, Code: badPrerequisite}) {
		t.Errorf("got %v; want a bad prerequisite", err)
	}
}

// Repair's bundle begins by deleting flows, so one that lost a flow on the
// way would cut pods off.
func TestRefusedBundleChangesNothing(t *testing.T) {
	for name, bad := range map[string]of.Flow{
		"no prerequisite": {Match: []of.Term{of.IPv4Dst.Addr(addr4)}},
		"a hidden table":  {Table: 254},
	} {
		t.Run(name, func(t *testing.T) {
			b := startBridge(t)
			conn := b.dial()
			if _, err := conn.Exchange(numbered(1, 1), numbered(1, 2)); err != nil {
				t.Fatal(err)
			}
			err := conn.Apply(of.Delete(1), numbered(1, 3), of.Add(bad))
			if _, refused := errors.AsType[*of.Error](err); !refused || b.count() != 2 {
				t.Errorf("got %v and %d flows; want a refusal and the 2 from before", err, b.count())
			}
		})
	}
}

func TestIdleEndsWithTheSwitch(t *testing.T) {
	b := startBridge(t)
	conn := b.dial()
	if _, err := conn.Exchange(); err != nil {
		t.Fatal(err)
	}
	b.signal("KILL")
	conn.Idle()
	if _, err := conn.Exchange(); err == nil {
		t.Error("the connection outlived the switch")
	}
}

func TestFullBacklog(t *testing.T) {
	b := startBridge(t)
	b.signal("STOP")
	for {
		conn, err := net.Dial("unix", b.socket)
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	const clients = 100
	var all errgroup.Group
	for n := range clients {
		all.Go(func() error {
			conn, err := of.Dial(t.Context(), b.socket)
			if err != nil {
				return fmt.Errorf("client %d: %w", n, err)
			}
			defer conn.Close()
			_, err = conn.Exchange(numbered(1, n))
			return err
		})
	}
	b.signal("CONT")
	if err := all.Wait(); err != nil || b.count() != clients {
		t.Errorf("%d of %d flows were added: %v", b.count(), clients, err)
	}
}
