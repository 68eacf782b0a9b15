package links

import (
	"crypto/sha512"
	"encoding/hex"
	"errors"
	"fmt"
	"math"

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

// RestoreRedirect puts back the part of the reference bandwidth plugin's work
// that ovs-vswitchd removes when it starts: the filter that leads a pod's
// traffic through that plugin's shaping device. Without one it does nothing.
func RestoreRedirect(veth, network, containerID string) error {
	sum := sha512.Sum512([]byte(network + containerID))
	shaper, err := netlink.LinkByName("bwp" + hex.EncodeToString(sum[:6]))
	var link netlink.Link
	if err == nil {
		link, err = netlink.LinkByName(veth)
	}
	if isMissing(err) {
		return nil
	}
	if err == nil {
		err = redirect(link, shaper)
	}
	if err != nil && !errors.Is(err, unix.ENODEV) {
		return fmt.Errorf("restoring the bandwidth limit on %s: %w", veth, err)
	}
	return nil
}

func redirect(from, to netlink.Link) error {
	ingress := netlink.QdiscAttrs{LinkIndex: from.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_INGRESS}
	if err := netlink.QdiscAdd(&netlink.Ingress{QdiscAttrs: ingress}); err != nil && !errors.Is(err, unix.EEXIST) {
		return err
	}
	if filters, err := netlink.FilterList(from, ingress.Handle); err != nil || len(filters) > 0 {
		return err
	}
	return netlink.FilterAdd(&netlink.U32{
		FilterAttrs: netlink.FilterAttrs{LinkIndex: ingress.LinkIndex, Parent: ingress.Handle, Priority: 1, Protocol: unix.ETH_P_ALL},
		ClassId:     netlink.MakeHandle(1, 1),
		Actions:     []netlink.Action{netlink.NewMirredAction(to.Attrs().Index)},
	})
}
