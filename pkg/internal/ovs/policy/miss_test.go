package policy_test

import (
	"fmt"
	"net/netip"
	"testing"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

func TestNearestNamesTheMistake(t *testing.T) {
	front, back := newPod("shop", "front", "here", "front", ""), newPod("shop", "back", "here", "back", "")
	teller := newPod("bank", "teller", "here", "teller", "")
	const far = `{from: [{podSelector: {matchLabels: {app: monitor}}}], ports: [{port: 9090}]}`
	for _, c := range []struct {
		client     *corev1.Pod
		spec, want string
	}{
		{front, `{ingress: [` + far + `, {ports: [{port: 80}]}]}`, "2 [it allows 80/TCP, which is the port of the Service back, and a rule must name the pod's, 8080]"},
		{front, `{ingress: [{ports: [{port: 81}]}, {ports: [{port: 8080, protocol: UDP}]}]}`, "2 [it allows 8080/UDP, and not 8080/TCP]"},
		{front, `{ingress: [{ports: [{port: web}]}]}`, "1 [it allows the TCP port named web (which shop/back does not have), and not 8080/TCP]"},
		{front, `{ingress: [{from: [{podSelector: {matchLabels: {app: db}}}, {podSelector: {matchLabels: {app: frnot}}}]}, ` + far + `]}`,
			"1 [it allows pods with app=frnot, and shop/front has app=front]"},
		{front, `{ingress: [{from: [{podSelector: {matchLabels: {ap: front}}}]}]}`, "1 [it allows pods with ap=front, and shop/front has app=front]"},
		{front, `{ingress: [{from: [{podSelector: {matchLabels: {tier: web}}}]}]}`, "1 [it allows pods with tier=web, and shop/front has no label tier]"},
		{front, `{podSelector: {matchLabels: {app: bacc}}, ingress: [{}]}`, "1 [its policy selects pods with app=bacc, and shop/back has app=back]"},
		{teller, `{ingress: [{from: [{podSelector: {matchLabels: {app: teller}}}]}]}`, "1 [with no namespaceSelector it allows only pods of shop, and the peer is in bank]"},
		{teller, `{ingress: [{from: [{namespaceSelector: {matchLabels: {trusted: "true"}}}]}]}`, "1 [it allows namespaces with trusted=true, and bank has trusted=yes]"},
		{nil, `{ingress: [{from: [{ipBlock: {cidr: 10.0.0.0/8}}]}]}`, "1 [it allows 10.0.0.0/8, and not 192.0.2.1]"},
	} {
		reading := policy.Read(policy.Cluster{Namespaces: namespaces, Policies: []*networkingv1.NetworkPolicy{newPolicy(t, "closed", `{}`), newPolicy(t, "p", c.spec)}})
		connection := policy.Connection{From: policy.End{Addr: netip.MustParseAddr("192.0.2.1"), Pod: c.client}, To: policy.End{Pod: back}, Protocol: corev1.ProtocolTCP, Port: 8080}
		miss := reading.Nearest(connection, model.Ingress, map[uint16]string{80: "back"})
		if got := fmt.Sprint(miss.Number, miss.Gaps); got != c.want {
			t.Errorf("%s:\n got %s\nwant %s", c.spec, got, c.want)
		}
	}
}
