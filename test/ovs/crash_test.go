package ovs_test

import (
	"fmt"
	"net"
	"net/netip"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// hostLocal has the reference IPAM plugin give out a dual-stack site's addresses.
var hostLocal = keys{"subnets": "", "ipam": `{"type": "host-local", "ranges": [[{"subnet": "10.128.1.0/24"}], [{"subnet": "fd00:128:1::/64"}]]}`}

// bystanders are two pods that must notice nothing. They talk over UDP, so that
// one lost packet fails the test.
type bystanders struct {
	*site
	server *rig.Pod
	conn   net.Conn
	before []string
}

func (s *site) bystanders() bystanders {
	s.t.Helper()
	client, server := s.MustAdd("shop", "client"), s.MustAdd("shop", "server")
	serve(s.t, server)
	conn, err := dial(client, "udp", netip.AddrPortFrom(server.Addr(v4), echoPort))
	must(s.t, err)
	s.t.Cleanup(func() { _ = conn.Close() })
	return bystanders{s, server, conn, s.traces()}
}

func (b bystanders) talk() {
	b.t.Helper()
	must(b.t, echo(b.conn, 100))
}

// areAlone checks that the two still talk, and that no other pod left a trace.
func (b bystanders) areAlone() {
	b.t.Helper()
	b.talk()
	b.wantTraces(b.before)
}

// areReachedBy checks a new pod's first packets.
func (b bystanders) areReachedBy(pods ...*rig.Pod) {
	b.t.Helper()
	for _, p := range pods {
		for _, f := range families {
			must(b.t, p.Ping(rig.Context(b.t), b.server.Addr(f)))
		}
	}
}

func TestKillAtEveryStep(t *testing.T) {
	t.Parallel()
	for _, c := range []struct {
		name, command string
		keys          keys
	}{
		{"ADD", "ADD", nil},
		{"DEL", "DEL", nil},
		{"DEL with IPAM", "DEL", hostLocal},
	} {
		t.Run(c.name, func(t *testing.T) {
			t.Parallel()
			s := newNode(t, 1).unwrapped(c.keys)
			others, p := s.bystanders(), s.Pod("shop", "victim")
			s.atEveryStep(func(step int) bool {
				if c.command == "DEL" {
					others.areReachedBy(s.add(p))
				}
				call := s.begin(c.command, p)
				reached := call.advance(step)
				call.kill()
				others.talk()
				s.del(p)
				others.areAlone()
				return reached
			})
		})
	}
}

// Runtimes are meant to send a DEL between two ADDs, but one that crashed may not.
func TestADDAgainAfterAKill(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others := s.bystanders()
	s.atEveryStep(func(step int) bool {
		first, second := s.Pod("shop", fmt.Sprint("first", step)), s.Pod("shop", fmt.Sprint("second", step))
		second.Runtime.ContainerID = first.Runtime.ContainerID
		call := s.begin("ADD", first)
		reached := call.advance(step)
		call.kill()
		others.areReachedBy(s.add(second))
		s.del(second)
		return reached
	})
	others.areAlone()
}

// The repair here has the most to do: the flows and the state are gone, and so is one pod.
func TestKillARepairAtEveryStep(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(hostLocal)
	others, p, gone := s.bystanders(), s.Pod("shop", "victim"), s.Pod("shop", "gone")
	s.atEveryStep(func(step int) bool {
		s.sh("ip link del %s; ovs-ofctl del-flows sluice0; rm -r %s/pods.v1 %[2]s/slots.v1", vethOf(s.add(gone)), stateDir)
		call := s.begin("ADD", p)
		reached := call.advance(2*step) && (s.repairWanted() || s.tableLocked())
		call.kill()
		s.del(p)
		others.areReachedBy(s.add(p))
		s.del(p)
		others.areAlone()
		return reached
	})
}

func TestSwitchDiesAtEveryStepOfADD(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(nil)
	others, p := s.bystanders(), s.Pod("shop", "victim")
	s.atEveryStep(func(step int) bool {
		call := s.begin("ADD", p)
		reached := call.advance(3 * step)
		s.restart(node.VSwitchd)
		must(t, call.finish())

		// The ADD may have finished with the switch just before it died.
		next := s.MustAdd("shop", fmt.Sprint("next", step))
		others.areReachedBy(p, next)
		s.del(p)
		s.del(next)
		others.areAlone()
		return reached
	})
}
