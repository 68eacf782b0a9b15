package description

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/bridge"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/openflow"
)

// The kinds of difference. They are the values of a metric's label.
const (
	KindBridge    = "bridge"
	KindPort      = "port"
	KindFlow      = "flow"
	KindLink      = "link"
	KindSysctl    = "sysctl"
	KindAddress   = "address"
	KindNeighbour = "neighbour"
	KindRoute     = "route"
	KindQdisc     = "qdisc"
	KindNftables  = "nftables"
	KindRecord    = "record"
	KindWireGuard = "wireguard"
)

// Kinds lists them.
var Kinds = []string{KindBridge, KindPort, KindFlow, KindLink, KindSysctl, KindAddress, KindNeighbour, KindRoute, KindQdisc, KindNftables, KindRecord, KindWireGuard}

// podNamed returns the pod that has a veth or port of that name, or 0.
func podNamed(name string) model.ID {
	if id, ok := model.ParseName(name); ok {
		return id
	}
	return 0
}

var settings = kind[bridge.Settings]{
	name:  KindBridge,
	key:   func(s bridge.Settings) string { return s.Name },
	about: func(s bridge.Settings) Difference { return Difference{Name: "the bridge " + s.Name} },
	alterations: func(a *alterations, want, have bridge.Settings) {
		has(a, "network", want.Network, have.Network)
		a.note(want.Revision != have.Revision, "was set up by another release of Sluice")
		has(a, "datapath_type", want.Datapath, have.Datapath)
		has(a, "fail_mode", want.FailMode, have.FailMode)
		has(a, "protocols", strings.Join(want.Protocols, " "), strings.Join(slices.Sorted(slices.Values(have.Protocols)), " "))
		has(a, "hwaddr", want.MAC, have.MAC)
		has(a, "disable-in-band", want.NoInBand, have.NoInBand)
		a.note(want.NoQoS != have.NoQoS, "has lost its QoS row")
		a.noteMinor(want.Config != have.Config, "has an outdated record of the config")
	},
}

var ports = kind[bridge.Port]{
	name: KindPort,
	key:  func(p bridge.Port) string { return p.Name },
	about: func(p bridge.Port) Difference {
		return Difference{Name: "the port " + p.Name, Pod: podNamed(p.Name)}
	},
	alterations: func(a *alterations, want, have bridge.Port) {
		a.note(have.Elsewhere, "is on another bridge")
		has(a, "type", want.Type, have.Type)
		if have.Number <= 0 {
			a.note(true, fmt.Sprintf("could not be opened (%q)", have.Error))
		} else {
			has(a, "number", want.Number, have.Number)
		}
		has(a, "ofport_request", want.Requested, have.Requested)
		for _, key := range slices.Sorted(maps.Keys(merged(want.Options, have.Options))) {
			has(a, key, want.Options[key], have.Options[key])
		}
		if want.Type == "" {
			has(a, "mtu_request", want.MTU, have.MTU)
		} else {
			a.mtu(want.MTU, have.MTU)
		}
		a.note(want.NoQoS != have.NoQoS, "has another QoS")
		a.noteMinor(want.Record != have.Record || want.Bridge != have.Bridge, "has a damaged or outdated record")
	},
}

func merged(a, b map[string]string) map[string]string {
	both := map[string]string{}
	maps.Copy(both, a)
	maps.Copy(both, b)
	return both
}

var listeners = kind[string]{
	name: KindBridge,
	key:  func(target string) string { return target },
	about: func(target string) Difference {
		// One that the switch connects to could change the flows.
		return Difference{Name: "the bridge's controller " + target, Minor: strings.HasPrefix(target, "punix:")}
	},
}

var timeouts = kind[bridge.Timeouts]{
	name: KindBridge,
	key:  func(t bridge.Timeouts) string { return strconv.Itoa(t.Zone) },
	about: func(t bridge.Timeouts) Difference {
		return Difference{Name: fmt.Sprint("the time-out policy of conntrack zone ", t.Zone)}
	},
	alterations: func(a *alterations, want, have bridge.Timeouts) {
		has(a, "time-outs", fmt.Sprint(want.Seconds), fmt.Sprint(have.Seconds))
	},
}

var flows = kind[openflow.Flow]{
	name: KindFlow,
	key:  openflow.Flow.Key,
	about: func(f openflow.Flow) Difference {
		return Difference{
			Name: "the flow " + f.String(), Pod: pipeline.PodOf(f.Cookie), Policy: pipeline.IsPolicy(f.Cookie),
			Minor: pipeline.IsMarker(f),
		}
	},
	alterations: func(a *alterations, want, have openflow.Flow) {
		a.note(want.Effect() != have.Effect(), "has other actions or a time-out")
		if want.Cookie != have.Cookie {
			a.noteMinor(true, fmt.Sprintf("has cookie %#x, not %#x", have.Cookie, want.Cookie))
		}
	},
}

var tunnelRoutes = kind[bridge.TunnelRoute]{
	name: KindRoute,
	key:  func(r bridge.TunnelRoute) string { return r.Peer.String() },
	about: func(r bridge.TunnelRoute) Difference {
		return Difference{Name: "the switch's route to " + r.Peer.String()}
	},
	alterations: func(a *alterations, want, have bridge.TunnelRoute) {
		has(a, "link", want.Link, have.Link)
		has(a, "gateway", want.Gateway, have.Gateway)
		a.note(want.Source != have.Source, fmt.Sprintf(
			"leaves from the uplink's newest address %s, and peers expect %s: list the node by the newest, or upgrade Open vSwitch", have.Source, want.Source))
	},
}

var leases = kind[Lease]{
	name: KindRecord,
	key:  func(l Lease) string { return strconv.Itoa(l.Slot) },
	about: func(l Lease) Difference {
		return Difference{Name: fmt.Sprintf("the lease of slot %d to %s", l.Slot, l.Pod.Name()), Pod: l.Pod, Minor: true}
	},
	alterations: func(a *alterations, want, have Lease) { has(a, "holder", want.Pod.Name(), have.Pod.Name()) },
}

var records = kind[Record]{
	name: KindRecord,
	key:  func(r Record) string { return r.Pod.Name() },
	about: func(r Record) Difference {
		if r.Pod == 0 {
			return Difference{Name: "the state folder's record of the config", Minor: true}
		}
		return Difference{Name: "the state folder's record of " + r.Pod.Name(), Pod: r.Pod, Minor: true}
	},
	alterations: func(a *alterations, want, have Record) { a.note(want != have, "is damaged or outdated") },
}
