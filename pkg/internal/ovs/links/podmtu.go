package links

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// netnsDir is where containerd, CRI-O and podman keep the namespaces of pods.
const netnsDir = "/run/netns"

// A PodMTU is what a running pod takes and sends on its end of a veth. It is lowered
// on the routes alone, so that the link still takes what an open connection sends it.
type PodMTU struct {
	Veth  string // the node's end
	Link  int    // at least
	Route int    // of each route, unless the pod has chosen a smaller one
	Given int    // by its ADD; a link with less was set so on purpose, and is not raised

	Outdated bool   // new pods get another than Given
	Unknown  string // why one that was read could not be
}

// ReadPodMTUs returns those pods' as they are.
func ReadPodMTUs(wanted []PodMTU) (found []PodMTU) {
	namespaces := sync.OnceValue(findNamespaces)
	for _, have := range wanted {
		err := inPod(have.Veth, namespaces(), func(s *Sandbox, link *netlink.LinkAttrs) error {
			if have.raises(link) {
				have.Link = link.MTU
			}
			routes, err := have.unfitRoutes(s, link)
			if len(routes) > 0 {
				have.Route = cmp.Or(routes[0].MTU, link.MTU)
			}
			return err
		})
		if err != nil && !IsGone(have.Veth) {
			have.Unknown = err.Error()
		}
		found = append(found, have)
	}
	return found
}

// SetPodMTUs returns no error, since one pod's must not keep others from starting. The next reading shows what is left.
func SetPodMTUs(wanted []PodMTU) {
	namespaces := sync.OnceValue(findNamespaces)
	for _, m := range wanted {
		_ = inPod(m.Veth, namespaces(), m.set)
	}
}

// set takes the link first, since IPv6 routes rise with it.
func (m PodMTU) set(s *Sandbox, link *netlink.LinkAttrs) error {
	if m.raises(link) {
		if err := s.netlink.LinkSetMTU(&netlink.Device{LinkAttrs: *link}, m.Link); err != nil {
			return err
		}
		link.MTU = m.Link
	}
	routes, err := m.unfitRoutes(s, link)
	for _, r := range routes {
		r.MTU, r.Protocol, r.Flags = min(m.Route, link.MTU), protocol, r.Flags&unix.RTNH_F_ONLINK
		err = cmp.Or(err, s.netlink.RouteReplace(&r))
	}
	return err
}

func (m PodMTU) raises(link *netlink.LinkAttrs) bool { return m.Given <= link.MTU && link.MTU < m.Link }

// unfitRoutes returns those whose MTU is too large, and those that we have lowered and that
// can rise again. It passes over the routes of the kernel, and of a routing daemon in the pod.
func (m PodMTU) unfitRoutes(s *Sandbox, link *netlink.LinkAttrs) ([]netlink.Route, error) {
	routes, err := s.netlink.RouteListFiltered(netlink.FAMILY_ALL, &netlink.Route{LinkIndex: link.Index}, netlink.RT_FILTER_TABLE|netlink.RT_FILTER_OIF)
	if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing the pod's routes: %w", err)
	}
	return slices.DeleteFunc(routes, func(r netlink.Route) bool {
		want, have := min(m.Route, link.MTU), cmp.Or(r.MTU, link.MTU)
		unfit := (r.Protocol == unix.RTPROT_BOOT && have > want) || (r.Protocol == protocol && have != want)
		return !unfit || r.Type != unix.RTN_UNICAST
	}), nil
}

// findNamespaces returns their paths by the ID that the node's links have for them. It
// passes over a file that is no namespace, as one is while its pod starts or ends.
func findNamespaces() map[int]string {
	found := map[int]string{}
	paths, _ := filepath.Glob(filepath.Join(netnsDir, "*")) // the pattern is well-formed
	for _, path := range paths {
		if file, err := os.Open(path); err == nil {
			if id, err := netlink.GetNetNsIdByFd(int(file.Fd())); err == nil && id >= 0 {
				found[id] = path
			}
			_ = file.Close()
		}
	}
	return found
}

// inPod calls f with the pod's end of a veth.
func inPod(name string, namespaces map[int]string, f func(*Sandbox, *netlink.LinkAttrs) error) error {
	veth, err := netlink.LinkByName(name)
	if err != nil {
		return err
	}
	path, ok := namespaces[veth.Attrs().NetNsID]
	if !ok {
		return errors.New("its namespace is not in " + netnsDir)
	}
	s, err := OpenSandbox(path)
	if err != nil {
		return err
	}
	defer s.Close()
	link, err := s.netlink.LinkByIndex(veth.Attrs().ParentIndex)
	if err != nil || link.Attrs().ParentIndex != veth.Attrs().Index {
		return errors.Join(fmt.Errorf("%s is no longer its namespace", path), err)
	}
	return f(s, link.Attrs())
}
