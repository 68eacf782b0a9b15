package links

import (
	"crypto/sha512"
	"errors"
	"fmt"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Redirect is the part of the reference bandwidth plugin's work that
// ovs-vswitchd removes when it starts, and after any change to a link: the
// filter that leads a pod's traffic through that plugin's shaping device.
type Redirect struct{ Veth, Shaper string }

// ShaperName returns the name that the bandwidth plugin gives a pod's device.
func ShaperName(network, containerID string) string {
	return hashedName("bwp", network+containerID)
}

// hashedName is the reference plugins' utils.MustFormatHashWithPrefix for a link's name,
// and a test holds it to that. Linking that package costs every call 0.6 ms of start-up.
func hashedName(prefix, of string) string {
	return fmt.Sprintf("%s%x", prefix, sha512.Sum512([]byte(of)))[:unix.IFNAMSIZ-1]
}

// Shapers returns the names of the links that have a root qdisc of the bandwidth
// plugin's: tbf, or in its version 1.5 htb. It adds that last. Until then it has
// yet to add its filter, and would fail on finding ours.
func Shapers() (map[string]bool, error) {
	qdiscs, err := netlinksafe.QdiscList(nil)
	if err != nil {
		return nil, fmt.Errorf("listing the node's qdiscs: %w", err)
	}
	shapers := map[string]bool{}
	for _, q := range qdiscs {
		if q.Attrs().Parent == netlink.HANDLE_ROOT && (q.Type() == "tbf" || q.Type() == "htb") {
			shapers[linkName(q.Attrs().LinkIndex)] = true
		}
	}
	return shapers, nil
}

var ingress = netlink.MakeHandle(0xffff, 0)

// ReadRedirects returns where the veths of the wanted redirects lead now.
func ReadRedirects(wanted []Redirect) (have []Redirect, err error) {
	for _, r := range wanted {
		var filters []netlink.Filter
		veth, err := netlink.LinkByName(r.Veth)
		if err == nil {
			filters, err = netlinksafe.FilterList(veth, ingress)
		}
		if err != nil && !IsGone(r.Veth) {
			return nil, fmt.Errorf("reading the bandwidth limit on %s: %w", r.Veth, err)
		}
		for _, f := range filters {
			if u32, ok := f.(*netlink.U32); ok && u32.RedirIndex != 0 {
				have = append(have, Redirect{r.Veth, linkName(u32.RedirIndex)})
				break
			}
		}
	}
	return have, nil
}

// Set puts the filter back, in place of any other redirect. A pod that has just gone is no error.
func (r Redirect) Set() error {
	veth, err := netlink.LinkByName(r.Veth)
	shaper, shaperErr := netlink.LinkByName(r.Shaper)
	if err = errors.Join(err, shaperErr); err == nil {
		_ = netlink.FilterDel(&netlink.U32{FilterAttrs: redirectAttrs(veth)}) // there is seldom one
		err = redirect(&netlink.Handle{}, veth, shaper)
	}
	if err != nil && !IsGone(r.Veth) && !IsGone(r.Shaper) {
		return fmt.Errorf("restoring the bandwidth limit on %s: %w", r.Veth, err)
	}
	return nil
}

func redirectAttrs(from netlink.Link) netlink.FilterAttrs {
	return netlink.FilterAttrs{LinkIndex: from.Attrs().Index, Parent: ingress, Priority: 1, Protocol: unix.ETH_P_ALL}
}

// redirect leads all that one link receives through another's qdisc.
func redirect(h *netlink.Handle, from, to netlink.Link) error {
	qdisc := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: from.Attrs().Index, Handle: ingress, Parent: netlink.HANDLE_INGRESS}}
	if err := h.QdiscAdd(qdisc); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return h.FilterAdd(&netlink.U32{
		FilterAttrs: redirectAttrs(from), ClassId: netlink.MakeHandle(1, 1), Actions: []netlink.Action{netlink.NewMirredAction(to.Attrs().Index)},
	})
}
