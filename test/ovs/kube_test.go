package ovs_test

import (
	"errors"
	"fmt"
	"net"
	"net/http"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	networkingv1 "k8s.io/api/networking/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	policyv1beta1 "sigs.k8s.io/network-policy-api/apis/v1beta1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/test/internal/apiserver"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A kube is some nodes whose agents enforce the policies of one API server.
type kube struct {
	*apiserver.Server
	t      *testing.T
	lan    *lan
	sites  []*site
	agents []*agent
	epoch  int
	hasCRD bool // of ClusterNetworkPolicy
}

// newKube has two nodes, and namespaces that are labelled with their names. The agents have not been started.
func newKube(t *testing.T, k keys) *kube {
	t.Helper()
	c := &kube{Server: apiserver.New(), t: t, lan: newLAN(t)}
	k["clusterCIDRs"] = clusterCIDRs
	c.sites = c.lan.cluster(2, v4, k)
	for _, s := range c.sites {
		var listener net.Listener
		must(t, s.Do(func() (err error) {
			listener, err = net.Listen("tcp4", "127.0.0.1:6443")
			return err
		}))
		server := &http.Server{Handler: c.Server, ReadHeaderTimeout: rig.Patience}
		go func() { _ = server.Serve(listener) }()
		t.Cleanup(func() { _ = server.Close() })
		kubeconfig := filepath.Join(t.TempDir(), "kubeconfig")
		must(t, os.WriteFile(kubeconfig, []byte(`{"current-context": "c", "clusters": [{"name": "c", "cluster": {"server": "http://127.0.0.1:6443"}}],
			"contexts": [{"name": "c", "context": {"cluster": "c"}}]}`), 0o600))
		a := s.newAgent()
		a.flags = []string{"--node-name", s.name(), "--kubeconfig", kubeconfig, "--network-policy"}
		c.agents = append(c.agents, a)
	}
	for _, name := range []string{"shop", "bank", "zoo"} {
		c.namespace(name, "name="+name)
	}
	return c
}

func startKube(t *testing.T, k keys) *kube {
	t.Helper()
	k["networkPolicy"] = "true"
	c := newKube(t, k)
	c.startAgents()
	resolve(t, c.sites)
	return c
}

func (s *site) name() string { return fmt.Sprint("node", s.number) }

func (c *kube) startAgents() {
	c.t.Helper()
	for _, a := range c.agents {
		a.start(rig.BinDir())
	}
	c.sync()
}

func (c *kube) stopAgents() {
	for _, a := range c.agents {
		a.stop()
	}
}

func (c *kube) labels(text string) labels.Set {
	set, err := labels.ConvertSelectorToLabelsMap(text)
	must(c.t, err)
	return set
}

func (c *kube) namespace(name, labels string) {
	c.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: c.labels(labels)}})
}

// policy puts one in the API, with a spec in YAML.
func (c *kube) policy(namespace, name, spec string) *networkingv1.NetworkPolicy {
	c.t.Helper()
	p := &networkingv1.NetworkPolicy{ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID(namespace + "-" + name)}}
	must(c.t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	c.Put("networkpolicies", p)
	return p
}

// audit puts a namespace in audit mode.
func (c *kube) audit(name, labels string) {
	c.Put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name, Labels: c.labels(labels), Annotations: map[string]string{"sluice-cni.github.io/policy": "audit"}}})
}

func (c *kube) clusterPolicy(name, spec string) *policyv1beta1.ClusterNetworkPolicy {
	c.t.Helper()
	p := &policyv1beta1.ClusterNetworkPolicy{ObjectMeta: metav1.ObjectMeta{Name: name, UID: types.UID(name)}}
	must(c.t, yaml.UnmarshalStrict([]byte(spec), &p.Spec))
	c.Put("clusternetworkpolicies", p)
	c.hasCRD = true
	return p
}

const denyAll = `{policyTypes: [Ingress, Egress]}`

// sync returns once all that the API holds is in force. It changes an object of each kind, and waits for the rules that need them all.
func (c *kube) sync() {
	c.t.Helper()
	c.epoch++
	epoch := fmt.Sprint("epoch=", c.epoch)
	c.namespace("sync", epoch)
	for _, s := range c.sites {
		c.describe(s, "sync", s.name(), epoch)
	}
	c.policy("sync", "sync", fmt.Sprintf(`{ingress: [{ports: [{protocol: SCTP, port: %d}], from: [
		{namespaceSelector: {matchLabels: {epoch: "%d"}}, podSelector: {matchLabels: {epoch: "%[2]d"}}}]}]}`, 20000+c.epoch, c.epoch))
	tables := []string{"table=130"}
	if c.hasCRD {
		tables = append(tables, "table=128")
		c.clusterPolicy("sync", fmt.Sprintf(`{tier: Admin, subject: {namespaces: {matchLabels: {epoch: "%d"}}}, ingress: [
			{action: Accept, from: [{namespaces: {matchLabels: {epoch: "%[1]d"}}}], protocols: [{sctp: {destinationPort: {number: %d}}}]}]}`, c.epoch, 20000+c.epoch))
	}
	for _, s := range c.sites {
		for _, table := range tables {
			rig.Eventually(c.t, "the policies on "+s.name(), func() error {
				flows, err := s.Run(c.t.Context(), "ovs-ofctl", "dump-flows", "sluice0", table)
				if err == nil && !strings.Contains(flows, fmt.Sprintf("reg0=%#x/", 132<<16|(20000+c.epoch))) {
					err = errors.New("they are not in force")
				}
				return err
			})
		}
		s.Must("ovs-appctl", "revalidator/purge")
	}
}

// A kubePod is a pod in the API and, once it runs, on its node, with an ear and an echo server in it.
type kubePod struct {
	*rig.Pod
	object *corev1.Pod
	site   *site
	ear    *ear
}

func (p *kubePod) String() string { return p.object.Namespace + "/" + p.object.Name }

// describe binds a pod to a node.
func (c *kube) describe(s *site, namespace, name, labels string, ports ...corev1.ContainerPort) *kubePod {
	p := &kubePod{site: s, object: &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: name, UID: types.UID("uid-" + name), Labels: c.labels(labels), CreationTimestamp: metav1.NewTime(time.Now())},
		Spec:       corev1.PodSpec{NodeName: s.name(), Containers: []corev1.Container{{Ports: ports}}},
	}}
	c.Put("pods", p.object)
	return p
}

// start adds a pod to its node's network, and tells the API nothing.
func (p *kubePod) start() *kubePod {
	t := p.site.t
	t.Helper()
	if p.Pod == nil {
		p.Pod = p.site.Pod(p.object.Namespace, p.object.Name)
	}
	p.ear = overhear(t, p)
	serve(t, p)
	p.site.add(p.Pod)
	return p
}

// report gives the API the addresses of pods that run, as the kubelet does, and gives each a service on every node.
func (c *kube) report(pods ...*kubePod) {
	for _, p := range pods {
		p.object.Status.PodIPs = []corev1.PodIP{{IP: p.Addr(v4).String()}, {IP: p.Addr(v6).String()}}
		c.Put("pods", p.object)
		for _, s := range c.sites {
			s.expose(p.Pod)
		}
	}
}

// run is all that happens to a new pod, on node 1 or 2.
func (c *kube) run(node int, namespace, name, labels string, ports ...corev1.ContainerPort) *kubePod {
	c.t.Helper()
	p := c.describe(c.sites[node-1], namespace, name, labels, ports...).start()
	c.report(p)
	return p
}

// A trial sends packets, those that must not arrive first, and checks at their receivers.
type trial struct {
	t       *testing.T
	allowed []func()
	ears    map[*ear]bool
}

func (c *kube) trial() *trial { return &trial{t: c.t, ears: map[*ear]bool{}} }

type sender func(t *testing.T, from host, to netip.AddrPort, label string) string

// send sends one packet, whose receiver has that ear.
func (r *trial) send(how sender, from host, to netip.AddrPort, e *ear, arrives bool) {
	r.t.Helper()
	r.ears[e] = true
	label := "from elsewhere"
	if p, ok := from.(*kubePod); ok {
		label = "from " + p.String()
	}
	if !arrives {
		how(r.t, from, to, forbidden+" "+label)
		return
	}
	r.allowed = append(r.allowed, func() { e.await(how(r.t, from, to, label)) })
}

// between sends TCP and UDP to a pod's port, in both families, straight and through a service.
func (r *trial) between(from, to *kubePod, port uint16, arrives bool) *trial {
	r.t.Helper()
	for _, f := range families {
		for _, address := range []netip.Addr{to.Addr(f), serviceOf(to.Addr(f))} {
			r.send(sendUDP, from, netip.AddrPortFrom(address, port), to.ear, arrives)
			r.send(sendSYN, from, netip.AddrPortFrom(address, port), to.ear, arrives)
		}
	}
	return r
}

func (r *trial) check() {
	r.t.Helper()
	if len(r.allowed) == 0 {
		r.t.Fatal("no packet may arrive, so silence proves nothing")
	}
	for _, send := range r.allowed {
		send()
	}
	for e := range r.ears {
		e.heardNothingForbidden()
		e.forget()
	}
}

// awaitDrops waits until a node has counted a drop for each reason.
func (a *agent) awaitDrops(reasons ...string) {
	a.site.t.Helper()
	for _, reason := range reasons {
		series := fmt.Sprintf("\nsluice_dropped_packets_total{reason=%q} ", reason)
		rig.Eventually(a.site.t, "a drop for the reason "+reason, func() error {
			page, err := a.metrics()
			if err == nil && (!strings.Contains(page, series) || strings.Contains(page, series+"0\n")) {
				err = errors.New("none is counted")
			}
			return err
		})
	}
}
