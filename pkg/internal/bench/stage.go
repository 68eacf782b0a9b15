package bench

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/containernetworking/cni/libcni"
	current "github.com/containernetworking/cni/pkg/types/100"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
	"github.com/sluice-cni/sluice/pkg/node"
)

// callLimit is about when a runtime gives up on a call. The script gets as long
// as it needs, since giving up on it would say nothing of its speed.
const callLimit = 4 * time.Minute

const scriptDir = "/run/bench"

// A stage is a fresh node on which one arm is ready to take pods.
type stage struct {
	*node.Node
	arm    Arm
	cni    *libcni.CNIConfig
	list   *libcni.NetworkConfigList
	target netip.Addr // the first pod's address, if it has one
}

type pod struct {
	*node.Pod
	runtime libcni.RuntimeConf
	addr    netip.Addr
}

// newStage adds one pod before any clock starts. That makes the bridge in every
// arm, reads the programs into memory, and gives the other pods one to talk to.
func newStage(ctx context.Context, s Settings, a Arm, cgroup *memoryCgroup) (*stage, error) {
	st, err := newEmptyStage(ctx, s, a, cgroup)
	if err != nil {
		return nil, err
	}
	if err = st.makeBridges(ctx, s.Datapath); err == nil {
		err = st.addFirst(ctx)
	}
	if err != nil {
		st.Close()
		return nil, err
	}
	return st, nil
}

func newEmptyStage(ctx context.Context, s Settings, a Arm, cgroup *memoryCgroup) (*stage, error) {
	list, err := libcni.NetworkConfFromBytes(a.conflist())
	if err != nil {
		return nil, err
	}
	visible := slices.DeleteFunc(slices.Clone(s.CNIPath), func(dir string) bool {
		_, err := os.Stat(dir)
		return err != nil
	})
	options := node.Options{OVS: a.usesOVS(), KernelDatapath: s.Datapath == ovsconfig.Kernel, Shared: slices.Clone(visible)}
	if cgroup != nil {
		options.Shared = append(options.Shared, usage.CgroupDir("", "/")) // for the plugins to see their limit
	}
	n, err := node.Start(ctx, options)
	if err != nil {
		return nil, err
	}
	return &stage{Node: n, arm: a, list: list, cni: libcni.NewCNIConfig(append(visible, scriptDir), newLauncher(cgroup))}, nil
}

func (st *stage) makeBridges(ctx context.Context, datapath string) error {
	for _, e := range st.arm.entries() {
		if !e.needsBridge() {
			continue
		}
		command := []string{"--", "--may-exist", "add-br", e.Bridge, "--", "set", "Bridge", e.Bridge, "datapath_type=" + datapath}
		if e.Type == globalLock {
			command = append(command, "fail_mode=secure")
			dir := st.Path(scriptDir)
			if err := errors.Join(os.MkdirAll(dir, 0o755), os.WriteFile(filepath.Join(dir, globalLock), globalLockScript, 0o755)); err != nil {
				return err
			}
		}
		if _, err := st.Run(ctx, "ovs-vsctl", command...); err != nil {
			return err
		}
	}
	return nil
}

func (st *stage) addFirst(ctx context.Context) error {
	first, err := st.newPod("first", "default")
	if err != nil {
		return err
	}
	if err := st.Do(func() error { return st.add(ctx, first) }); err != nil {
		return fmt.Errorf("the first pod failed: %w", err)
	}
	st.target = first.addr
	return nil
}

func (st *stage) newPod(name, namespace string) (*pod, error) {
	p, err := st.NewPod(name)
	if err != nil {
		return nil, err
	}
	return &pod{Pod: p, runtime: libcni.RuntimeConf{
		ContainerID: name, NetNS: p.NetNS(), IfName: "eth0",
		Args:           [][2]string{{"IgnoreUnknown", "1"}, {"K8S_POD_NAMESPACE", namespace}, {"K8S_POD_NAME", name}},
		CapabilityArgs: map[string]any{"cgroupPath": "/kubepods/burstable/pod" + name},
	}}, nil
}

func (st *stage) bound(ctx context.Context) (context.Context, context.CancelFunc) {
	if st.arm.Name == globalLock {
		return context.WithCancel(ctx)
	}
	return context.WithTimeout(ctx, callLimit)
}

// add and del must be called inside the node.
func (st *stage) add(ctx context.Context, p *pod) error {
	ctx, cancel := st.bound(ctx)
	defer cancel()
	versioned, err := st.cni.AddNetworkList(ctx, st.list, &p.runtime)
	if err != nil {
		return err
	}
	result, err := current.GetResult(versioned)
	if err == nil && len(result.IPs) > 0 && result.IPs[0] != nil {
		p.addr = links.Addr(result.IPs[0].Address.IP)
	}
	return err
}

func (st *stage) del(ctx context.Context, p *pod) error {
	ctx, cancel := st.bound(ctx)
	defer cancel()
	return st.cni.DelNetworkList(ctx, st.list, &p.runtime)
}

// talk has a pod ping the first one, which takes a packet each way.
func (st *stage) talk(ctx context.Context, p *pod) (err error) {
	if !st.arm.connects() {
		return nil
	}
	if !p.addr.IsValid() || p.addr == st.target {
		return errors.New("the pod got no address of its own")
	}
	for range 3 {
		try, cancel := context.WithTimeout(ctx, 2*time.Second)
		err = p.Ping(try, st.target)
		cancel()
		if err == nil {
			break
		}
	}
	return err
}
