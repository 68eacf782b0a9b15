package network

import (
	"fmt"

	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/state"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

func (n *Network) insertPort(name string, port, iface ovsdb.Row) []ovsdb.Op {
	iface["name"], port["name"] = ovsdb.String(name), ovsdb.String(name)
	port["interfaces"] = uuid("Interface", name).Value()
	return []ovsdb.Op{
		ovsdb.Insert("Interface", uuid("Interface", name), iface),
		ovsdb.Insert("Port", uuid("Port", name), port),
		ovsdb.Mutate("Bridge", ovsdb.Named(n.config.Bridge), "ports", "insert", uuid("Port", name).Value()),
	}
}

// deletePort takes a port off the bridge, and OVSDB then drops its rows.
func (n *Network) deletePort(port ovsdb.UUID) ovsdb.Op {
	return ovsdb.Mutate("Bridge", ovsdb.Named(n.config.Bridge), "ports", "delete", port.Value())
}

func (n *Network) insertPod(id model.ID, p model.Pod) []ovsdb.Op {
	return n.insertPort(id.Name(),
		ovsdb.Row{"qos": n.noQoS().Value(), "external_ids": ovsdb.Map(map[string]string{bridgeKey: n.config.Bridge, podKey: string(state.Encode(id, p))})},
		ovsdb.Row{"ofport_request": ovsdb.Int(firstPort + p.Slot)})
}

// awaitPortOps waits until the switch has given a port of ours a number, or
// given up on it. checkPort reads the second result.
func awaitPortOps(name string) []ovsdb.Op {
	row := uuid("Interface", name).Where()
	return []ovsdb.Op{
		ovsdb.WaitWhile("Interface", row, ovsdb.Row{"ofport": ovsdb.Set()}, waitSlice),
		ovsdb.Select("Interface", row, "ofport", "error"),
	}
}

// outlastLinkNews is for after ports have been made. Joining the kernel's
// datapath changes a link, so the switch takes one more pass, and in it removes
// any ingress qdisc that the bandwidth plugin or repair has added by then.
func (s *session) outlastLinkNews() error {
	if s.config.Datapath != ovsconfig.Kernel {
		return nil
	}
	return s.sync()
}

// checkPort looks at the number, since the switch silently picks another on a conflict.
func checkPort(name string, iface ovsdb.Row, want int) error {
	switch got := iface.Int("ofport"); {
	case iface == nil:
		return fmt.Errorf("the port %s is gone from the bridge", name)
	case got <= 0:
		return fmt.Errorf("the switch could not open the port %s: %q", name, iface.String("error"))
	case got != want:
		return fmt.Errorf("the port %s has number %d, not %d: leave 1, and numbers from %d, to Sluice", name, got, want, firstPort)
	}
	return nil
}
