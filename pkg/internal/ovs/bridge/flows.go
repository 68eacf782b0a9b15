package bridge

import (
	"cmp"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// Flows returns those that have one of the cookies, or with none given all.
func (c *Client) Flows(cookies ...uint64) ([]openflow.Flow, error) {
	if err := c.DialFlows(); err != nil {
		return nil, err
	}
	if len(cookies) == 0 {
		return c.flows.Exchange(openflow.ListAll())
	}
	return c.flows.Exchange(each(cookies, func(cookie uint64) openflow.Message { return openflow.List(cookie) })...)
}

// FlowsIn returns those of one table.
func (c *Client) FlowsIn(table uint8) ([]openflow.Flow, error) {
	if err := c.DialFlows(); err != nil {
		return nil, err
	}
	return c.flows.Exchange(openflow.ListTable(table))
}

func each[T openflow.Flow | uint64](items []T, message func(T) openflow.Message) []openflow.Message {
	messages := make([]openflow.Message, len(items))
	for i, item := range items {
		messages[i] = message(item)
	}
	return messages
}

// AddFlows adds flows and then lists some. The client must have dialled.
func (c *Client) AddFlows(flows []openflow.Flow, lists []openflow.Message) ([]openflow.Flow, error) {
	return c.flows.Exchange(append(each(flows, openflow.Add), lists...)...)
}

// DeleteFlows removes those that have the cookie.
func (c *Client) DeleteFlows(cookie uint64) error {
	if err := c.DialFlows(); err != nil {
		return err
	}
	_, err := c.flows.Exchange(openflow.Delete(cookie))
	return err
}

// ReplaceFlows removes the flows that have one of the cookies, and adds others.
// Packets see the whole change or none of it.
func (c *Client) ReplaceFlows(cookies []uint64, flows []openflow.Flow) error {
	return c.ChangeFlows(each(cookies, func(cookie uint64) openflow.Message { return openflow.Delete(cookie) }), flows)
}

// ChangeFlows is [Client.ReplaceFlows] with any way of removing them.
func (c *Client) ChangeFlows(removals []openflow.Message, flows []openflow.Flow) error {
	if err := c.DialFlows(); err != nil {
		return err
	}
	return c.flows.Apply(append(removals, each(flows, openflow.Add)...)...)
}

// Trace returns the switch's account of what it would do with a packet, which is described as for ovs-ofctl.
func (c *Client) Trace(packet string) (string, error) {
	return c.command("ofproto/trace", c.name, packet)
}

// Changes receives whenever a bridge has come or gone, as it does when the switch restarts. It does so until ctx ends.
func Changes(ctx context.Context, runDir, name string) <-chan struct{} {
	changed := make(chan struct{}, 1)
	signal := func() {
		if len(changed) == 0 {
			changed <- struct{}{}
		}
	}
	go func() {
		for c := NewClient(ctx, runDir, name); ctx.Err() == nil; time.Sleep(50 * time.Millisecond) {
			if c.DialFlows() == nil {
				signal()
				c.flows.Idle()
				c.Disconnect()
				signal()
			}
		}
	}()
	return changed
}

// Revalidate returns once no verdict that the datapath cached before the call
// still applies. A barrier does not promise that.
//
// It waits for the end of two rounds of revalidation, since the first may have
// begun too early. Rounds are half a second apart unless flows change, so it
// keeps deleting flows that are not there. The client must have dialled.
func (c *Client) Revalidate() error {
	control, err := c.control()
	if err != nil {
		return err
	}
	defer control.Close()
	done := make(chan error, 1)
	go func() {
		err := cmp.Or(control.Call("revalidator/wait"), control.Call("revalidator/wait"))
		// The switch refuses to wait if it has two types of datapath. Emptying the
		// cache is as good, though every connection on the node then pays for it.
		if ovsdb.IsRefused(err) {
			err = control.Call("revalidator/purge")
		}
		done <- err
	}()
	const unused = 1<<64 - 2 // a cookie
	for {
		if _, err := c.flows.Exchange(openflow.Delete(unused)); err != nil {
			return err
		}
		select {
		case err := <-done:
			return err
		case <-time.After(4 * time.Millisecond):
		}
	}
}

// Purge empties the datapath's cache, for which every connection on the node pays with one slow packet.
func (c *Client) Purge() error {
	_, err := c.command("revalidator/purge")
	return err
}

// ForgetConnections deletes the userspace tracker's TCP and UDP entries that have
// one of these addresses at either end. The rest time out within a minute, and
// deleting one of ICMPv6 would crash ovs-vswitchd 3.1.0. Before 3.1 the switch
// can delete none by address. It first removes some flows. The client must have dialled.
func (c *Client) ForgetConnections(addrs []netip.Addr, removals []openflow.Message) error {
	var messages []openflow.Message
	for _, a := range addrs {
		messages = slices.Concat(messages, openflow.FlushConntrack(unix.IPPROTO_TCP, a), openflow.FlushConntrack(unix.IPPROTO_UDP, a))
	}
	// Twice, since the switch skips entries if its table shrinks as it goes over it.
	_, err := c.flows.Exchange(slices.Concat(removals, messages, messages)...)
	if openflow.IsUnknownExtension(err) {
		c.CloseFlows()
		return c.DialFlows()
	}
	return err
}

// HasConnections reports whether the tracker of a type of datapath has any in a zone.
func (c *Client) HasConnections(datapath string, zone int) (bool, error) {
	list, err := c.command("dpctl/dump-conntrack", datapath+"@ovs-"+datapath, fmt.Sprint("zone=", zone))
	return list != "", err
}
