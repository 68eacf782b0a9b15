//go:build e2e

package cluster

import (
	"context"
	"fmt"
	"net"
	"os/exec"
	"testing"
)

// ServeDNS runs CoreDNS beside the control plane, until the cluster ends.
func (c *Cluster) ServeDNS(t *testing.T) {
	config := c.write("Corefile", fmt.Sprintf(`cluster.local in-addr.arpa ip6.arpa {
		bind %s
		kubernetes {
			kubeconfig %q e2e
			pods insecure
		}
	}`, controlPlane, c.Kubeconfig()))
	c.daemon("coredns", exec.Command("coredns", "-conf", config))
	resolver := net.Resolver{PreferGo: true, Dial: func(context.Context, string, string) (net.Conn, error) { return net.Dial("udp", controlPlane+":53") }}
	Await(t, "CoreDNS", func() error {
		_, err := resolver.LookupHost(t.Context(), "kubernetes.default.svc.cluster.local.")
		return err
	})
}
