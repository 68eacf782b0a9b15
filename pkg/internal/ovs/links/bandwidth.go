package links

import (
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"math"

	"github.com/containernetworking/plugins/pkg/netlinksafe"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"
)

// A Limit bounds what a pod sends, in bits as the bandwidth capability gives it.
type Limit struct {
	Rate  uint64 `json:"egressRate"` // a second; 0 for no limit
	Burst uint64 `json:"egressBurst"`
}

func (l Limit) qdisc(link netlink.Link) netlink.Qdisc {
	rate := max(1, l.Rate/8)
	burst := l.Burst / 8
	// Runtimes say "not set" with the largest 31- or 32-bit number, which would let
	// hundreds of megabytes through unlimited.
	if l.Burst == 0 || l.Burst >= math.MaxInt32 {
		burst = rate / 10
	}
	burst = min(max(burst, uint64(2*link.Attrs().MTU)), 200*rate, 1<<30) // its time must fit 32 bits of ticks
	const queuedMs = 25
	return &netlink.Tbf{
		QdiscAttrs: netlink.QdiscAttrs{LinkIndex: link.Attrs().Index, Handle: netlink.MakeHandle(1, 0), Parent: netlink.HANDLE_ROOT},
		Rate:       rate,
		Buffer:     netlink.Xmittime(rate, uint32(burst)),
		Limit:      uint32(min(rate/1000*queuedMs+burst, math.MaxUint32)),
	}
}

// A redirect is the part of the reference bandwidth plugin's work that
// ovs-vswitchd removes when it starts, and after any change to a link: the
// filter that leads a pod's traffic through that plugin's shaping device.
type redirect struct{ veth, shaper netlink.Link }

// CheckRedirects returns an error if [RestoreRedirects] has work to do.
func CheckRedirects(network string, containers map[string]string) error {
	lost, err := lostRedirects(network, containers)
	if len(lost) > 0 {
		return fmt.Errorf("the bandwidth limit on %s is gone", lost[0].veth.Attrs().Name)
	}
	return err
}

// RestoreRedirects puts back the bandwidth plugin's filters, on those veths that
// had one. containers has the container ID of each veth.
func RestoreRedirects(network string, containers map[string]string) error {
	lost, err := lostRedirects(network, containers)
	for _, r := range lost {
		// Its pod may be leaving.
		if failure := r.restore(); failure != nil && !IsGone(r.veth.Attrs().Name) && !IsGone(r.shaper.Attrs().Name) {
			err = errors.Join(err, fmt.Errorf("restoring the bandwidth limit on %s: %w", r.veth.Attrs().Name, failure))
		}
	}
	return err
}

func lostRedirects(network string, containers map[string]string) (lost []redirect, err error) {
	// The plugin gives its device a tbf last. Until then it has yet to add the
	// filter, and would fail on finding ours.
	qdiscs, err := netlinksafe.QdiscList(nil)
	shaping := map[int]bool{}
	for _, q := range qdiscs {
		if q.Type() == "tbf" {
			shaping[q.Attrs().LinkIndex] = true
		}
	}
	if err != nil || len(shaping) == 0 {
		return nil, err
	}
	for veth, containerID := range containers {
		var r redirect
		sum := sha512.Sum512([]byte(network + containerID))
		if r.shaper, err = netlink.LinkByName("bwp" + hex.EncodeToString(sum[:6])); err == nil {
			r.veth, err = netlink.LinkByName(veth)
		}
		if isMissing(err) || (err == nil && !shaping[r.shaper.Attrs().Index]) {
			continue
		}
		var filters []netlink.Filter
		if err == nil {
			filters, err = netlinksafe.FilterList(r.veth, ingress)
		}
		if err != nil {
			return lost, fmt.Errorf("reading the bandwidth limit on %s: %w", veth, err)
		}
		if len(filters) == 0 {
			lost = append(lost, r)
		}
	}
	return lost, nil
}

var ingress = netlink.MakeHandle(0xffff, 0)

func (r redirect) restore() error {
	index := r.veth.Attrs().Index
	qdisc := &netlink.Ingress{QdiscAttrs: netlink.QdiscAttrs{LinkIndex: index, Handle: ingress, Parent: netlink.HANDLE_INGRESS}}
	if err := netlink.QdiscAdd(qdisc); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	return netlink.FilterAdd(&netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: index, Parent: ingress, Priority: 1, Protocol: unix.ETH_P_ALL},
		ClassId:     netlink.MakeHandle(1, 1),
		Actions:     []netlink.Action{netlink.NewMirredAction(r.shaper.Attrs().Index)},
	})
}
