// Package nodes learns this node's pod subnets, and its peers, from
// Kubernetes Node objects.
package nodes

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// KeyAnnotation has a node's public key for WireGuard.
const KeyAnnotation = "sluice-cni.github.io/wireguard-key"

// A Watcher mirrors the little that the network needs of each Node. It is safe
// for concurrent use.
type Watcher struct {
	self        string
	source      cache.ListerWatcher
	start       chan struct{} // closed by the first use
	starting    sync.Once
	synced      chan struct{} // closed once every Node has been seen
	selfChanged chan struct{}
	peerChanged chan struct{}

	mu    sync.Mutex
	nodes map[string]model.Peer
	dirty map[string]bool // nodes changed since they were last handed on
	// created has the nodes at each address. One that was replaced may linger beside its successor.
	created map[netip.Addr]map[string]time.Time
}

// New returns a Watcher for the node with this name.
func New(source cache.ListerWatcher, self string) *Watcher {
	return &Watcher{
		self: self, source: source, start: make(chan struct{}), synced: make(chan struct{}),
		selfChanged: make(chan struct{}, 1), peerChanged: make(chan struct{}, 1),
		nodes: map[string]model.Peer{}, dirty: map[string]bool{}, created: map[netip.Addr]map[string]time.Time{},
	}
}

// Run follows the API server until ctx ends, through any outage. It asks nothing
// until the Watcher is first used, so that an agent that only wraps another
// network needs no right to list Nodes.
func (w *Watcher) Run(ctx context.Context) {
	select {
	case <-w.start:
	case <-ctx.Done():
		return
	}
	_, informer := cache.NewInformerWithOptions(cache.InformerOptions{
		ListerWatcher: w.source,
		ObjectType:    &corev1.Node{},
		Transform:     trim,
		Handler: cache.ResourceEventHandlerFuncs{
			AddFunc:    w.put,
			UpdateFunc: func(_, object any) { w.put(object) },
			DeleteFunc: func(object any) {
				if name, err := cache.DeletionHandlingMetaNamespaceKeyFunc(object); err == nil {
					w.set(name, model.Peer{}, time.Time{})
				}
			},
		},
	})
	go func() {
		if cache.WaitForCacheSync(ctx.Done(), informer.HasSynced) {
			close(w.synced)
			signal(w.selfChanged)
		}
	}()
	informer.RunWithContext(ctx)
}

func (w *Watcher) use() { w.starting.Do(func() { close(w.start) }) }

// trim drops the images, conditions and metadata that are most of a Node.
func trim(object any) (any, error) {
	node, ok := object.(*corev1.Node)
	if !ok {
		return object, nil
	}
	return &corev1.Node{
		ObjectMeta: metav1.ObjectMeta{
			Name: node.Name, ResourceVersion: node.ResourceVersion, CreationTimestamp: node.CreationTimestamp,
			Annotations: map[string]string{KeyAnnotation: node.Annotations[KeyAnnotation]},
		},
		Spec:   corev1.NodeSpec{PodCIDRs: node.Spec.PodCIDRs},
		Status: corev1.NodeStatus{Addresses: node.Status.Addresses},
	}, nil
}

func (w *Watcher) put(object any) {
	node := object.(*corev1.Node)
	var peer model.Peer
	for _, kind := range []corev1.NodeAddressType{corev1.NodeInternalIP, corev1.NodeExternalIP} {
		for _, a := range node.Status.Addresses {
			switch addr, err := netip.ParseAddr(a.Address); {
			case err != nil || a.Type != kind:
			case !peer.Address.IsValid():
				peer.Address = addr.Unmap()
			case kind == corev1.NodeInternalIP && !peer.OtherAddress.IsValid() && peer.MayAlsoHave(addr):
				peer.OtherAddress = addr
			}
		}
	}
	for _, cidr := range node.Spec.PodCIDRs {
		if subnet, err := netip.ParsePrefix(cidr); err == nil {
			peer.Subnets = append(peer.Subnets, subnet.Masked())
		}
	}
	_ = peer.PublicKey.UnmarshalText([]byte(node.Annotations[KeyAnnotation])) // a wrong one counts as none, until that node's agent has put it right
	w.set(node.Name, peer, node.CreationTimestamp.Time)
}

// set records a node, or with the zero Peer forgets it. Most updates are
// heartbeats, and end at the comparison.
func (w *Watcher) set(name string, peer model.Peer, created time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.nodes[name].Equal(peer) {
		return
	}
	w.move(name, w.nodes[name].Address, peer.Address, created)
	if w.nodes[name] = peer; peer.Equal(model.Peer{}) {
		delete(w.nodes, name)
	}
	if name == w.self {
		signal(w.selfChanged)
	}
	w.dirty[name] = true
	signal(w.peerChanged)
}

// move notes a node's address, which may decide on the keys of others that have the old one or the new.
func (w *Watcher) move(name string, from, to netip.Addr, created time.Time) {
	if delete(w.created[from], name); len(w.created[from]) == 0 {
		delete(w.created, from)
	}
	for _, address := range []netip.Addr{from, to} {
		for other := range w.created[address] {
			w.dirty[other] = true
		}
	}
	if to.IsValid() {
		if w.created[to] == nil {
			w.created[to] = map[string]time.Time{}
		}
		w.created[to][name] = created
	}
}

// ErrNotListed is the answer until the first list has come.
var ErrNotListed = errors.New("waiting for the API server to list the Nodes")

// Subnets returns this node's pod subnets.
func (w *Watcher) Subnets() ([]netip.Prefix, error) {
	w.use()
	w.mu.Lock()
	defer w.mu.Unlock()
	if subnets := w.nodes[w.self].Subnets; len(subnets) > 0 {
		return subnets, nil
	}
	select {
	case <-w.synced:
		return nil, fmt.Errorf("there is no Node %q with spec.podCIDRs: check --node-name, and that kube-controller-manager has --allocate-node-cidrs and --cluster-cidr", w.self)
	default:
		return nil, ErrNotListed
	}
}

// OwnKey returns the one that this node's Node has.
func (w *Watcher) OwnKey() model.PublicKey {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.nodes[w.self].PublicKey
}

// SubnetsChanged receives when [Watcher.Subnets] may have a new answer.
func (w *Watcher) SubnetsChanged() <-chan struct{} { return w.selfChanged }

func signal(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

// takeChanges returns the peers that have changed since they were last taken.
func (w *Watcher) takeChanges() map[string]model.Peer {
	w.mu.Lock()
	defer w.mu.Unlock()
	changes := map[string]model.Peer{}
	for name := range w.dirty {
		changes[name] = w.peer(name)
	}
	w.dirty = map[string]bool{}
	return changes
}

// takeAll is takeChanges for one who has none of them.
func (w *Watcher) takeAll() map[string]model.Peer {
	w.mu.Lock()
	for name := range w.nodes {
		w.dirty[name] = true
	}
	w.mu.Unlock()
	return w.takeChanges()
}

// peer returns the zero Peer for a node that is gone, or has no subnet yet. WireGuard
// takes one key for an address, so of the nodes at one only the newest has its key.
func (w *Watcher) peer(name string) model.Peer {
	p := w.nodes[name]
	if len(p.Subnets) == 0 {
		return model.Peer{}
	}
	for _, other := range w.created[p.Address] {
		if other.After(w.created[p.Address][name]) {
			p.PublicKey = model.PublicKey{}
		}
	}
	return p
}
