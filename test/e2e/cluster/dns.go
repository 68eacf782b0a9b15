//go:build e2e

package cluster

import (
	"net"
	"net/netip"
	"strings"
	"testing"

	"golang.org/x/net/dns/dnsmessage"
	corev1 "k8s.io/api/core/v1"
)

// ServeDNS gives pods the IPv4 address of SERVICE.NAMESPACE.svc.cluster.local, until the test ends.
func (c *Cluster) ServeDNS(t *testing.T) {
	conn, err := net.ListenPacket("udp", controlPlane+":53")
	Must(t, err)
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		buffer := make([]byte, 1500)
		for {
			n, client, err := conn.ReadFrom(buffer)
			if err != nil {
				return
			}
			var query dnsmessage.Message
			if query.Unpack(buffer[:n]) != nil || len(query.Questions) != 1 {
				continue
			}
			go func() {
				if reply, err := c.answer(query).Pack(); err == nil {
					_, _ = conn.WriteTo(reply, client)
				}
			}()
		}
	}()
}

func (c *Cluster) answer(query dnsmessage.Message) *dnsmessage.Message {
	reply := &dnsmessage.Message{Header: dnsmessage.Header{ID: query.ID, Response: true, Authoritative: true}, Questions: query.Questions}
	question := query.Questions[0]
	if question.Type != dnsmessage.TypeA {
		return reply
	}
	name, namespace, _ := strings.Cut(strings.TrimSuffix(question.Name.String(), ".svc.cluster.local."), ".")
	service, _ := Get[corev1.Service](c, "/api/v1/namespaces/"+namespace+"/services/"+name)
	address, err := netip.ParseAddr(service.Spec.ClusterIP)
	if err != nil || !address.Is4() {
		reply.RCode = dnsmessage.RCodeNameError
		return reply
	}
	reply.Answers = []dnsmessage.Resource{{
		Header: dnsmessage.ResourceHeader{Name: question.Name, Class: question.Class},
		Body:   &dnsmessage.AResource{A: address.As4()},
	}}
	return reply
}
