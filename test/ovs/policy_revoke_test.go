package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// An exchange is a UDP connection on which either end can send when it likes.
type exchange struct {
	name           string
	client, server *net.UDPConn
	seenAs         netip.AddrPort
	ears           [2]*ear // the server's and the client's
}

func openExchange(t *testing.T, client, server host, to netip.AddrPort) *exchange {
	t.Helper()
	x := &exchange{name: to.String()}
	must(t, server.Do(func() (err error) {
		x.server, err = net.ListenUDP("udp", &net.UDPAddr{Port: int(to.Port())})
		return err
	}))
	conn, err := dial(client, "udp", to)
	must(t, err)
	x.client = conn.(*net.UDPConn)
	_, err = x.client.Write([]byte("."))
	must(t, errors.Join(err, x.server.SetReadDeadline(time.Now().Add(rig.Patience))))
	_, x.seenAs, err = x.server.ReadFromUDPAddrPort(make([]byte, 1))
	must(t, errors.Join(err, x.server.SetReadDeadline(time.Time{})))
	x.ears = [2]*ear{newEar(t, x.server), newEar(t, x.client)}
	x.works(t, "at first")
	return x
}

// send sends a packet each way, the server's first, as it might then open a connection of its own.
func (x *exchange) send(t *testing.T, label string) {
	t.Helper()
	_, err := x.server.WriteToUDPAddrPort(labelled(label+" from "+x.name), x.seenAs)
	_, clientErr := x.client.Write(labelled(label + " to " + x.name))
	if err = errors.Join(err, clientErr); !errors.Is(err, unix.EPERM) { // as a node hears of its own firewall
		must(t, err)
	}
}

func (x *exchange) works(t *testing.T, label string) {
	t.Helper()
	x.send(t, label)
	x.ears[0].await(label + " to")
	x.ears[1].await(label + " from")
}

// Only one end is isolated, so the server's packets would be allowed if they opened a connection.
func TestPolicyEndsARevokedConnectionBothWays(t *testing.T) {
	t.Parallel()
	for side, spec := range map[string]string{
		"ingress": `{podSelector: {matchLabels: {is: server}}, ingress: [{ports: [{protocol: UDP, port: %d, endPort: 2999}]}]}`,
		"egress":  `{podSelector: {matchLabels: {is: client}}, policyTypes: [Egress], egress: [{ports: [{protocol: UDP, port: %d, endPort: 2999}]}]}`,
	} {
		t.Run(side, func(t *testing.T) {
			t.Parallel()
			c := startKube(t, keys{})
			client, near, far := c.run(1, "shop", "client", "is=client"), c.run(1, "shop", "near", "is=server"), c.run(2, "shop", "far", "is=server")
			c.lan.routeServices(1)
			allowFrom := func(port int) {
				c.policy("shop", "ports", fmt.Sprintf(spec, port))
				c.sync()
				c.sync() // which the agent takes up only when it has done all for the first
			}
			allowFrom(1000)
			open := func(port uint16) (all []*exchange) {
				add := func(client, server host, to netip.Addr) {
					all = append(all, openExchange(t, client, server, netip.AddrPortFrom(to, port+uint16(len(all)))))
				}
				for _, f := range families {
					for _, server := range []*kubePod{near, far} {
						add(client, server, server.Addr(f))
						add(client, server, serviceOf(server.Addr(f)))
					}
					if side == "egress" {
						add(client, c.lan, lanAddr(outside, f))
						add(client, client.site, client.Gateway(f))
					} else {
						add(c.lan, near, serviceOf(near.Addr(f)))
						add(far.site, near, near.Addr(f))
					}
				}
				return all
			}
			revoked, kept := open(1000), open(2000)

			allowFrom(2000)
			for i, x := range revoked {
				x.send(t, forbidden)
				kept[i].works(t, "still")
			}
			allowFrom(1000)
			for _, x := range revoked {
				x.works(t, "again")
				x.ears[0].heardNothingForbidden()
				x.ears[1].heardNothingForbidden()
			}
		})
	}
}

// A reply has only its client's address, which the API may never have been told.
func TestPolicyLetsRepliesReachAPodWithNoReportedAddress(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	db, web := c.run(2, "bank", "db", "app=db"), c.describe(c.sites[0], "shop", "web", "app=web")
	c.policy("bank", "from-web", `{ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}]}]}`)
	c.sync()
	web.start()
	resolve(t, c.sites)
	for _, f := range families {
		talk(t, web, db.Addr(f), web.Addr(f))
		talkUDP(t, web, serviceOf(db.Addr(f)), 100)
		must(t, web.Ping(rig.Context(t), db.Addr(f)))
	}
}

// The server keeps the tracker's entry alive, with the key of the pod that has gone.
func TestPolicyLetsRepliesReachTheNextOwnerOfAnAddressAndPort(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	db, old := c.run(2, "bank", "db", ""), c.run(1, "shop", "old", "app=web")
	c.policy("bank", "from-web", `{ingress: [{from: [{namespaceSelector: {}, podSelector: {matchLabels: {app: web}}}]}]}`)
	c.sync()
	gossip := func(from *kubePod) {
		must(t, from.Do(func() error {
			conn, err := net.DialUDP("udp", &net.UDPAddr{Port: 7946}, net.UDPAddrFromAddrPort(netip.AddrPortFrom(db.Addr(v4), echoPort)))
			if err != nil {
				return err
			}
			return errors.Join(echo(conn, 10), conn.Close())
		}))
	}
	gossip(old)
	old.site.del(old.Pod)
	c.Delete("pods", old.object)
	heir := c.describe(old.site, "shop", "heir", "app=web")
	heir.Pod = heir.site.Pod("shop", "heir")
	heir.Runtime.Args = append(heir.Runtime.Args, [2]string{"IP", fmt.Sprint(old.Addr(v4), ",", old.Addr(v6))})
	c.sync()
	gossip(heir.start())
}
