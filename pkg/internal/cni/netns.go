package cni

import (
	"fmt"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"
)

// NetNSIdentity names the namespace behind CNI_NETNS, the same by whichever
// path it is reached, or returns "" if there is nothing at that path. The
// node's own namespace is an error, since a plugin would reconfigure the node.
func (r *Request) NetNSIdentity() (string, error) {
	id := identity(r.NetNS)
	override := r.Env.Get("CNI_NETNS_OVERRIDE")
	if id != "" && id == identity("/proc/thread-self/ns/net") && override != "1" && !strings.EqualFold(override, "true") {
		return "", Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is the node's own network namespace: pass the pod's", r.NetNS)
	}
	return id, nil
}

func identity(path string) string {
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil {
		return ""
	}
	return fmt.Sprint(st.Dev, st.Ino)
}
