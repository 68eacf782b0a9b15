package node_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
)

// This makes a node with one pod, joins the two by a veth as a CNI plugin would, and
// pings the pod. It needs root, and changes nothing on the machine.
func Example() {
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	n, err := node.Start(ctx, node.Options{})
	if err != nil {
		log.Panic(err)
	}
	defer n.Close()

	pod, err := n.NewPod("web")
	if err != nil {
		log.Panic(err)
	}
	if _, err := n.Run(ctx, "sh", "-ec", `
		ip link add host0 up type veth peer eth0 netns web
		ip address add 10.0.0.1/24 dev host0
		ip -n web address add 10.0.0.2/24 dev eth0
		ip -n web link set eth0 up`); err != nil {
		log.Panic(err)
	}
	fmt.Println("CNI_NETNS:", pod.NetNS())
	fmt.Println("ping:", n.Ping(ctx, netip.MustParseAddr("10.0.0.2")))
	// Output:
	// CNI_NETNS: /run/netns/web
	// ping: <nil>
}
