package links

import (
	"fmt"
	"math"
	"net"
	"slices"

	"github.com/vishvananda/netlink"
)

// A Limit bounds a pod's traffic one way, in bits as the bandwidth capability gives it.
type Limit struct {
	Rate  uint64 // a second; 0 for no limit
	Burst uint64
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

// ifbName is that of the device in a pod that shapes what an interface receives, or else segments what it sends.
func ifbName(ifName string) string {
	return hashedName("slcb", ifName)
}

// limit shapes inside the pod, and leaves the node's end of the veth to the
// bandwidth plugin, which fails if it finds a qdisc there.
func (s *Sandbox) limit(link netlink.Link, i Interface) error {
	if i.Egress.Rate > 0 {
		if err := s.netlink.QdiscAdd(i.Egress.qdisc(link)); err != nil {
			return fmt.Errorf("limiting what the pod sends: %w", err)
		}
	}
	if i.Ingress.Rate == 0 {
		return nil
	}
	ifb, err := s.addIFB(link)
	if err == nil {
		err = s.netlink.QdiscAdd(i.Ingress.qdisc(ifb))
	}
	if err == nil {
		err = redirect(s.netlink, link, ifb)
	}
	if err != nil {
		return fmt.Errorf("limiting what the pod receives, which needs the ifb module: %w", err)
	}
	return nil
}

func (s *Sandbox) addIFB(beside netlink.Link) (netlink.Link, error) {
	ifb := &netlink.Ifb{LinkAttrs: netlink.LinkAttrs{Name: ifbName(beside.Attrs().Name), Flags: net.FlagUp, MTU: beside.Attrs().MTU, TxQLen: beside.Attrs().TxQLen}}
	_ = s.netlink.LinkDel(ifb) // that of an earlier ADD, if its DEL was given no namespace
	ifb.Index = 0
	return ifb, s.netlink.LinkAdd(ifb)
}

func (s *Sandbox) checkLimits(i Interface) error {
	for name, l := range map[string]Limit{i.PodName: i.Egress, ifbName(i.PodName): i.Ingress} {
		if l.Rate == 0 {
			continue
		}
		var qdiscs []netlink.Qdisc
		link, err := s.netlink.LinkByName(name)
		if err == nil {
			qdiscs, err = s.netlink.QdiscList(link)
		}
		if err != nil && !isMissing(err) {
			return err
		}
		if !slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "tbf" }) {
			return fmt.Errorf("the bandwidth limit on %s is gone", name)
		}
	}
	return nil
}
