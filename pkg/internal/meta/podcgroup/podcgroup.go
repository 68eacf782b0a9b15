// Package podcgroup finds the cgroup that the kubelet made for a pod, which it does
// before it asks the runtime for a sandbox. The kubelet's two drivers spell it so:
//
//	cgroupfs  /kubepods/burstable/pod9be2-4f1c
//	systemd   /kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod9be2_4f1c.slice
//
// A guaranteed pod has no level for its class.
package podcgroup

import (
	"encoding/json"
	"os"
	"path"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// Find returns the pod's cgroup, or "" if it has none that this process can see.
// hint is the runtime's cgroupPath, which containerd 1.6 and Multus do not send.
func Find(hint, uid string) string {
	if cgroup := fromHint(hint); cgroup != "" && exists(cgroup) {
		return cgroup
	}
	if !IsUID(uid) {
		return ""
	}
	if cgroup := below("", uid); cgroup != "" {
		return cgroup
	}
	// With --cgroup-root, as in kind, the pods are a level further down.
	roots, _ := os.ReadDir(usage.CgroupDir("cpuacct", "/"))
	for _, root := range roots {
		if !root.IsDir() {
			continue
		}
		if cgroup := below(root.Name(), uid); cgroup != "" {
			return cgroup
		}
	}
	return ""
}

// kubeletCPUs is where the kubelet's CPU manager keeps its state.
const kubeletCPUs = "/var/lib/kubelet/cpu_manager_state"

// SharedCPUs returns the cpuset, such as "2-7", that the kubelet will give a pod's containers, or
// "" for any CPU. It leaves out reserved and exclusive CPUs, which the pod's own cgroup does not.
func SharedCPUs() string {
	var state struct{ DefaultCPUSet string }
	if data, err := os.ReadFile(kubeletCPUs); err == nil {
		_ = json.Unmarshal(data, &state) // without it, any CPU counts
	}
	return state.DefaultCPUSet
}

// All returns the cgroup that holds the node's pods, or "" if it is not where kubelets usually make it.
func All() string {
	for _, cgroup := range []string{"/kubepods", "/kubepods.slice", "/kubelet/kubepods", "/kubelet.slice/kubelet-kubepods.slice"} {
		if exists(cgroup) {
			return cgroup
		}
	}
	return ""
}

func exists(cgroup string) bool {
	_, ok := usage.CgroupCPU(cgroup)
	return ok
}

// below looks for the pod under one child of the top cgroup, or under the top itself.
func below(root, uid string) string {
	for _, cgroup := range candidates(root, uid) {
		if exists(cgroup) {
			return cgroup
		}
	}
	return ""
}

func candidates(root, uid string) (cgroups []string) {
	slice, isSlice := strings.CutSuffix(root, ".slice")
	for _, class := range []string{"burstable", "besteffort", ""} {
		cgroups = append(cgroups, path.Join("/", root, "kubepods", class, "pod"+uid))
		if isSlice || root == "" {
			levels := path.Join(slice, "kubepods", class, "pod"+strings.ReplaceAll(uid, "-", "_"))
			cgroups = append(cgroups, expandSlice(strings.ReplaceAll(levels, "/", "-")))
		}
	}
	return cgroups
}

// maxHint is far longer than any path that a kubelet makes.
const maxHint = 1024

// fromHint returns the cgroup that a cgroupPath names, if that is one pod's. Any other,
// such as podman's machine.slice, is shared and says nothing about this pod.
func fromHint(hint string) string {
	if len(hint) > maxHint {
		return ""
	}
	hint, _, _ = strings.Cut(hint, ":") // systemd's form may go on with ":runtime:container"
	name := path.Base(hint)
	slice, isSlice := strings.CutSuffix(name, ".slice")
	switch {
	case isSlice && !strings.HasPrefix(slice[strings.LastIndex(slice, "-")+1:], "pod"):
		return ""
	case isSlice && name == hint:
		return expandSlice(slice)
	case isSlice || strings.HasPrefix(name, "pod"):
		return path.Clean("/" + hint)
	}
	return ""
}

// expandSlice turns systemd's name "a-b" into the path /a.slice/a-b.slice.
func expandSlice(name string) (cgroup string) {
	for i, r := range name + "-" {
		if r == '-' {
			cgroup += "/" + name[:i] + ".slice"
		}
	}
	return cgroup
}

// IsUID keeps anything but a plain name from becoming part of a path.
func IsUID(uid string) bool {
	const allowed = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ-_"
	return uid != "" && len(uid) <= 64 && strings.Trim(uid, allowed) == ""
}
