package bridge

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// The keys of external_ids. They carry the version of what we put in OVSDB.
const (
	networkKey = "sluice-v1-network" // on the bridge: the CNI network that it serves, "@" and the revision
	configKey  = "sluice-v1-config"  // on the bridge: the record of the config in force
	bridgeKey  = "sluice-v1-bridge"  // on a pod's port
	podKey     = "sluice-v1-pod"     // on a pod's port: its record
)

// Settings are a bridge's own row.
type Settings struct {
	Name, Network, Datapath string
	Revision                int // of the description by which it was set up; 0 for one before 3
	FailMode                string
	Protocols               []string
	MAC                     string
	NoInBand                bool
	Config                  string // the record of the config in force
	// NoQoS is true if the row exists that all pods' ports share. It keeps
	// ovs-vswitchd off their root qdiscs, where the bandwidth plugin puts its limit.
	NoQoS bool
}

// A Port is a port with one interface of the same name.
type Port struct {
	Name, Type string
	Options    map[string]string
	Requested  int // the OpenFlow number that it asks for, if any
	Number     int // and the one that it has
	MTU        int // that it asks for, if any
	NoQoS      bool
	Bridge     string // that its external_ids name, for a pod's
	Record     string // a pod's

	// These are for ports that were read.
	Elsewhere bool   // it is on another bridge
	Error     string // why the switch could not open it
	uuid      ovsdb.UUID
}

// LocalPort is the number of a bridge's own interface.
const LocalPort = 65534

// TunnelPrefix starts the name of every VXLAN port of ours.
const TunnelPrefix = "slcx"

// TunnelName returns the name of a bridge's VXLAN port.
func TunnelName(bridge string) string {
	return fmt.Sprintf("%s%08x", TunnelPrefix, uint32(digest.Of(bridge)))
}

// Rows are what OVSDB has of a bridge.
type Rows struct {
	Settings  []Settings      // one, or none if the bridge is gone
	Ports     map[string]Port // of all bridges, by name
	Listeners []string        // the targets of its controllers
	Timeouts  []Timeouts
	Waits     bool // the switch has been told to wait for its flows

	root, qos bool
	datapath  datapathRow
}

var everyRow ovsdb.Where

// uuid returns the UUID that we give a row, so that it never has to be looked up.
func uuid(table, name string) ovsdb.UUID {
	return ovsdb.NewUUID(digest.Of("sluice", table, name), digest.Of(name, table))
}

func (c *Client) noQoS() ovsdb.UUID { return uuid("QoS", c.name) }

const noQoSType = "linux-noop"

// Read returns the bridge's rows. Given the names of some ports, it leaves out the others.
func (c *Client) Read(only ...string) (Rows, error) {
	ops := []ovsdb.Op{
		ovsdb.Select("Open_vSwitch", everyRow, "datapaths", "other_config"),
		ovsdb.Select("Bridge", ovsdb.Named(c.name), "external_ids", "datapath_type", "fail_mode", "protocols", "other_config", "ports", "controller"),
		ovsdb.Select("QoS", c.noQoS().Where(), "type"),
		ovsdb.Select("Controller", everyRow, "_uuid", "target"),
		ovsdb.Select("Datapath", everyRow, "_uuid", "ct_zones"),
		ovsdb.Select("CT_Zone", everyRow, "_uuid", "timeout_policy"),
		ovsdb.Select("CT_Timeout_Policy", everyRow, "_uuid", "timeouts"),
	}
	firstPort, picks := len(ops), []ovsdb.Where{everyRow}
	for i, name := range only {
		picks = append(picks[:i], ovsdb.Named(name))
	}
	for _, where := range picks {
		ops = append(ops, ovsdb.Select("Port", where, "_uuid", "name", "qos", "external_ids"),
			ovsdb.Select("Interface", where, "name", "type", "options", "ofport_request", "ofport", "mtu_request", "error"))
	}
	r, err := c.transact(ops...)
	if err != nil {
		return Rows{}, err
	}

	row := r.Row(1)
	rows := Rows{Ports: map[string]Port{}, root: r.Row(0) != nil, qos: r.Row(2) != nil, Waits: strings.EqualFold(r.Row(0).Map("other_config")[restoreWait], "true")}
	if row != nil {
		ids, other := row.Map("external_ids"), row.Map("other_config")
		network, suffix, _ := strings.Cut(ids[networkKey], "@")
		revision, _ := strconv.Atoi(suffix)
		rows.Settings = []Settings{{
			Name: c.name, Network: network, Revision: revision, Config: ids[configKey], Datapath: row.String("datapath_type"), FailMode: row.String("fail_mode"),
			Protocols: row.Strings("protocols"), MAC: other["hwaddr"], NoInBand: other["disable-in-band"] == "true", NoQoS: r.Row(2).String("type") == noQoSType,
		}}
	}
	controllers := row.UUIDs("controller")
	for _, controller := range r.Rows(3) {
		if slices.Contains(controllers, controller.UUID("_uuid")) {
			rows.Listeners = append(rows.Listeners, controller.String("target"))
		}
	}
	rows.readTimeouts(r.Row(0), byUUID(r.Rows(4)), byUUID(r.Rows(5)), byUUID(r.Rows(6)))
	members := map[ovsdb.UUID]bool{}
	for _, id := range row.UUIDs("ports") {
		members[id] = true
	}
	for op := firstPort; op < len(ops); op += 2 {
		c.readPorts(rows.Ports, members, r.Rows(op), r.Rows(op+1))
	}
	return rows, nil
}

// ConfigText returns the bridge's copy of the record of the config in force, or "".
func (c *Client) ConfigText() (string, error) {
	r, err := c.transact(ovsdb.Select("Bridge", ovsdb.Named(c.name), "external_ids"))
	return r.Row(0).Map("external_ids")[configKey], err
}

// TSOIsAsked reports whether the switch's settings turn its userspace TSO on.
func (c *Client) TSOIsAsked() (bool, error) {
	r, err := c.transact(ovsdb.Select("Open_vSwitch", everyRow, "other_config"))
	return strings.EqualFold(r.Row(0).Map("other_config")["userspace-tso-enable"], "true"), err
}

func byUUID(rows []ovsdb.Row) map[ovsdb.UUID]ovsdb.Row {
	index := map[ovsdb.UUID]ovsdb.Row{}
	for _, row := range rows {
		index[row.UUID("_uuid")] = row
	}
	return index
}

func (c *Client) readPorts(into map[string]Port, members map[ovsdb.UUID]bool, ports, interfaces []ovsdb.Row) {
	noQoS := c.noQoS()
	for _, row := range ports {
		ids, id := row.Map("external_ids"), row.UUID("_uuid")
		p := Port{Name: row.String("name"), NoQoS: row.UUID("qos") == noQoS, Bridge: ids[bridgeKey], Record: ids[podKey], Elsewhere: !members[id], uuid: id}
		into[p.Name] = p
	}
	for _, row := range interfaces {
		if p, ok := into[row.String("name")]; ok {
			p.Type, p.Options, p.Error = row.String("type"), row.Map("options"), row.String("error")
			p.Requested, p.Number, p.MTU = row.Int("ofport_request"), row.Int("ofport"), row.Int("mtu_request")
			into[p.Name] = p
		}
	}
}

// Check looks at the number that a port has, since the switch silently picks another on a conflict.
func (p Port) Check(want int) error {
	switch {
	case p.Number <= 0:
		return fmt.Errorf("the switch could not open the port %s: %q", p.Name, p.Error)
	case p.Number != want:
		return fmt.Errorf("the port %s has number %d, not %d: leave %d, and numbers from %d, to Sluice", p.Name, p.Number, want, model.TunnelPort, model.FirstPort)
	}
	return nil
}
