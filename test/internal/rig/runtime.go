package rig

import (
	"context"
	"errors"
	"net/netip"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/invoke"
	"github.com/containernetworking/cni/pkg/types"
	current "github.com/containernetworking/cni/pkg/types/100"

	"github.com/sluice-cni/sluice/pkg/node"
)

// A Pod is a sandbox, and what a runtime would tell the plugins about it.
type Pod struct {
	*node.Pod
	Runtime libcni.RuntimeConf
	Result  *current.Result // of the last ADD that succeeded
}

// Pod makes a sandbox whose container ID is its name.
func (n *Node) Pod(namespace, name string) *Pod {
	n.T.Helper()
	p, err := n.NewPod(name)
	if err != nil {
		n.T.Fatal(err)
	}
	return &Pod{Pod: p, Runtime: libcni.RuntimeConf{
		ContainerID: name, NetNS: p.NetNS(), IfName: "eth0",
		Args: [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", namespace}, {"K8S_POD_NAME", name}, {"K8S_POD_UID", "uid-" + name}},
	}}
}

// Addr returns the address with the given index in the pod's result.
func (p *Pod) Addr(i int) netip.Addr {
	addr, _ := netip.AddrFromSlice(p.Result.IPs[i].Address.IP)
	return addr.Unmap()
}

// Gateway returns the gateway of that address.
func (p *Pod) Gateway(i int) netip.Addr {
	addr, _ := netip.AddrFromSlice(p.Result.IPs[i].Gateway)
	return addr.Unmap()
}

// A Network calls one conflist through libcni, inside a node. It is safe for
// concurrent use.
type Network struct {
	Node *Node
	CNI  *libcni.CNIConfig
	List *libcni.NetworkConfigList
}

// Network parses a conflist. Plugins are looked for in dirs, then among ours,
// then among the reference ones.
func (n *Node) Network(conflist string, dirs ...string) *Network {
	n.T.Helper()
	list, err := libcni.NetworkConfFromBytes([]byte(conflist))
	if err != nil {
		n.T.Fatal(err)
	}
	return &Network{Node: n, List: list, CNI: libcni.NewCNIConfig(append(dirs, BinDir(), ToolDir()), &invoke.DefaultExec{RawExec: &invoke.RawExec{}})}
}

// Add adds the pod, and sets its Result.
func (nw *Network) Add(ctx context.Context, p *Pod) error {
	return nw.Node.Do(func() error {
		result, err := nw.CNI.AddNetworkList(ctx, nw.List, &p.Runtime)
		if err == nil {
			p.Result, err = current.GetResult(result)
		}
		return err
	})
}

// Check checks the pod.
func (nw *Network) Check(ctx context.Context, p *Pod) error {
	return nw.Node.Do(func() error { return nw.CNI.CheckNetworkList(ctx, nw.List, &p.Runtime) })
}

// Del deletes the pod's attachment.
func (nw *Network) Del(ctx context.Context, p *Pod) error {
	return nw.Node.Do(func() error { return nw.CNI.DelNetworkList(ctx, nw.List, &p.Runtime) })
}

// Status asks whether the network can take pods.
func (nw *Network) Status(ctx context.Context) error {
	return nw.Node.Do(func() error { return nw.CNI.GetStatusNetworkList(ctx, nw.List) })
}

// MustAdd makes a pod and adds it.
func (nw *Network) MustAdd(namespace, name string) *Pod {
	nw.Node.T.Helper()
	p := nw.Node.Pod(namespace, name)
	if err := nw.Add(Context(nw.Node.T), p); err != nil {
		nw.Node.T.Fatal(err)
	}
	return p
}

// Code returns the CNI error code in err, or 0.
func Code(err error) uint {
	if e, ok := errors.AsType[*types.Error](err); ok {
		return e.Code
	}
	return 0
}
