package cni

import (
	"fmt"
	"strings"

	"github.com/containernetworking/cni/pkg/types"
	"golang.org/x/sys/unix"
)

// HoldNetNS names the namespace behind CNI_NETNS, the same by whichever path it
// is reached, or returns "" if there is nothing at that path. The node's own
// namespace is an error, since a plugin would reconfigure the node.
//
// The kernel gives a freed namespace's name to the next one made, so the
// namespace is kept until release, which is never nil, is called.
func (r *Request) HoldNetNS() (id string, release func(), err error) {
	fd, err := unix.Open(r.NetNS, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", func() {}, nil
	}
	release = func() { _ = unix.Close(fd) }
	id = identity(fd, "")
	override := r.Env.Get("CNI_NETNS_OVERRIDE")
	if id != "" && id == identity(unix.AT_FDCWD, "/proc/thread-self/ns/net") && override != "1" && !strings.EqualFold(override, "true") {
		return "", release, Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is the node's own network namespace: pass the pod's", r.NetNS)
	}
	return id, release, nil
}

// NetNSIdentity is [Request.HoldNetNS] for a caller that does not keep the name.
func (r *Request) NetNSIdentity() (string, error) {
	id, release, err := r.HoldNetNS()
	release()
	return id, err
}

func identity(fd int, path string) string {
	var st unix.Stat_t
	if unix.Fstatat(fd, path, &st, unix.AT_EMPTY_PATH) != nil {
		return ""
	}
	return fmt.Sprint(st.Dev, st.Ino)
}
