package links

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"
	"os"
	"path/filepath"
	"sync"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// netnsDir is where containerd, CRI-O and podman keep the namespaces of pods.
const netnsDir = "/run/netns"

// maxPodRoutes bounds the work that one pod can give a repair.
const maxPodRoutes = 10000

// A PodMTU is what a running pod takes and sends on its end of a veth. Below what the pod was
// given, only its routes are lowered, so that the link still takes what an open connection sends it.
type PodMTU struct {
	Veth        string // the node's end
	Link, Route int
	// These are from its ADD. A link that the pod has set below GivenLink stays so.
	GivenLink, GivenRoute int
	Outdated              bool // new pods get another than GivenLink

	// These are for one that was read.
	Unfit   string // how it differs
	Unknown string // why it could not be
}

// ReadPodMTUs returns those pods' as they are.
func ReadPodMTUs(wanted []PodMTU) (found []PodMTU) {
	namespaces := sync.OnceValue(findNamespaces)
	for _, m := range wanted {
		err := inPod(m.Veth, namespaces(), func(s *Sandbox, link *netlink.LinkAttrs) error {
			routes, err := m.unfitRoutes(s, link)
			if m.isUnfit(link) {
				m.Unfit = fmt.Sprintf("has MTU %d, not %d", link.MTU, m.Link)
			} else if len(routes) > 0 {
				m.Unfit = fmt.Sprintf("has a route with MTU %d, not %d", cmp.Or(routes[0].MTU, link.MTU), min(m.Route, link.MTU))
			}
			return err
		})
		if err != nil && !IsGone(m.Veth) {
			m.Unknown = err.Error()
		}
		found = append(found, m)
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

// set takes the link first, since IPv6 routes change with it. Our protocol marks the routes that may rise again.
func (m PodMTU) set(s *Sandbox, link *netlink.LinkAttrs) error {
	if m.isUnfit(link) {
		if err := s.netlink.LinkSetMTU(&netlink.Device{LinkAttrs: *link}, m.Link); err != nil {
			return err
		}
		link.MTU = m.Link
	}
	routes, err := m.unfitRoutes(s, link)
	for _, r := range routes {
		if r.MTU == 0 || r.MTU == m.GivenRoute {
			r.Protocol = protocol
		}
		r.MTU, r.Flags = min(m.Route, link.MTU), r.Flags&unix.RTNH_F_ONLINK
		err = cmp.Or(err, s.netlink.RouteReplace(&r))
	}
	return err
}

func (m PodMTU) isUnfit(link *netlink.LinkAttrs) bool {
	return link.MTU >= m.GivenLink && link.MTU != m.Link
}

// unfitRoutes passes over those of the kernel and of routing daemons. It also passes over one that
// stands behind another with its destination and metric, since a replacement would hit that one.
func (m PodMTU) unfitRoutes(s *Sandbox, link *netlink.LinkAttrs) (unfit []netlink.Route, err error) {
	type place struct {
		dst                  netip.Prefix
		table, tos, priority int
	}
	taken, count := map[place]bool{}, 0
	err = s.netlink.RouteListFilteredIter(netlink.FAMILY_ALL, &netlink.Route{}, netlink.RT_FILTER_TABLE, func(r netlink.Route) bool {
		at, want, have := place{Destination(r), r.Table, r.Tos, r.Priority}, min(m.Route, link.MTU), cmp.Or(r.MTU, link.MTU)
		differs := (r.Protocol == unix.RTPROT_BOOT && have > want) || (r.Protocol == protocol && have != want)
		if differs && r.LinkIndex == link.Index && r.Type == unix.RTN_UNICAST && !taken[at] {
			unfit = append(unfit, r)
		}
		taken[at], count = true, count+1
		return count <= maxPodRoutes
	})
	if count > maxPodRoutes {
		return nil, fmt.Errorf("it has more than %d routes", maxPodRoutes)
	} else if err != nil && !errors.Is(err, netlink.ErrDumpInterrupted) {
		return nil, fmt.Errorf("listing its routes: %w", err)
	}
	return unfit, nil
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
	link, err := peerOf(veth, path, s.netlink.LinkByIndex)
	if err != nil {
		return err
	}
	return f(s, link)
}
