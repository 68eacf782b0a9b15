//go:build kernel

package ovs_test

import (
	"net/netip"
	"os/exec"
	"testing"

	"github.com/moby/ipvs"
	"golang.org/x/sys/unix"
)

// balance gives a backend a Service as kube-proxy's IPVS mode does, and returns its address.
func (s *site) balance(backend netip.Addr) netip.Addr {
	service, family, netmask := serviceOf(backend), uint16(unix.AF_INET), uint32(1<<32-1)
	if backend.Is6() {
		family, netmask = unix.AF_INET6, 128
	}
	must(s.t, exec.Command("/guest/load", "-a", "ip_vs", "ip_vs_rr").Run()) // see scripts/kernel/init.sh
	s.sh("echo 1 >/proc/sys/net/ipv4/vs/conntrack; ip link show kube-ipvs0 || ip link add kube-ipvs0 type dummy; ip addr add %s dev kube-ipvs0", service)
	must(s.t, s.Do(func() error {
		handle, err := ipvs.New("")
		if err != nil {
			return err
		}
		defer handle.Close()
		for _, protocol := range []uint16{unix.IPPROTO_TCP, unix.IPPROTO_UDP} {
			for _, port := range []uint16{echoPort, probePort} {
				virtual := &ipvs.Service{Address: service.AsSlice(), Protocol: protocol, Port: port, SchedName: ipvs.RoundRobin, AddressFamily: family, Netmask: netmask}
				if err := handle.NewService(virtual); err != nil {
					return err
				}
				if err := handle.NewDestination(virtual, &ipvs.Destination{Address: backend.AsSlice(), Port: port, Weight: 1, AddressFamily: family}); err != nil {
					return err
				}
			}
		}
		return nil
	}))
	return service
}

// IPVS picks a route without looking at the packet's mark, so the output hook sees another link than the one that it leaves by.
func TestEncryptionUnderIPVS(t *testing.T) {
	t.Parallel()
	c := startWithNodes(t, "wireguard")
	near, closed, far := c.run(1, "shop", "near", ""), c.run(1, "bank", "closed", ""), c.run(2, "shop", "far", "")
	c.policy("bank", "closed", denyAll)
	c.sync()
	serve(t, c.sites[1])
	atPeer, wire := listen(t, c.sites[1], probePort), overhear(t, c.lan)
	for _, f := range families {
		toPod, toHost := c.sites[0].balance(far.Addr(f)), c.sites[0].balance(lanAddr(2, f))
		talk(t, near, toPod, near.Addr(f))
		echoLabel(t, near, netip.AddrPortFrom(toHost, echoPort), "to the host network")
		sendUDP(t, closed, netip.AddrPortFrom(toHost, probePort), forbidden)
		atPeer.await(sendUDP(t, near, netip.AddrPortFrom(toHost, probePort), "allowed"))
	}
	atPeer.heardNothingForbidden()
	c.lan.heardNothing(wire, c.sites[0])
}
