package network

import (
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/pipeline"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
)

// The keys of external_ids. They carry the version of what we put in OVSDB.
const (
	networkKey = "sluice-v1-network" // on the bridge: the CNI network that it serves
	bridgeKey  = "sluice-v1-bridge"  // on our ports
	podKey     = "sluice-v1-pod"     // on a pod's port: its record
)

// waitSlice is how long to wait on OVSDB before making sure that the switch still runs.
const waitSlice = 2 * time.Second

// failClosed is the mode without which a restart leaves a learning switch, with no isolation.
const failClosed = "secure"

var everyRow ovsdb.Where

// uuid returns the UUID that we give a row, so that it never has to be looked up.
func uuid(table, name string) ovsdb.UUID {
	return ovsdb.NewUUID(digest.Of("sluice", table, name), digest.Of(name, table))
}

// noQoS is a row that all pods' ports share. It keeps ovs-vswitchd off their
// root qdiscs, where the bandwidth plugin puts its limit.
func (n *Network) noQoS() ovsdb.UUID { return uuid("QoS", n.config.Bridge) }

func (n *Network) tunnelName() string {
	return fmt.Sprintf("slcx%08x", uint32(digest.Of(n.config.Bridge)))
}

// A database is what OVSDB has of the bridge. A row that is missing is nil.
type database struct {
	root, bridge, qos, tunnel ovsdb.Row
	ports                     []ovsdb.Row // ours
}

func (s *session) readDatabase() (database, error) {
	if err := s.dialDB(); err != nil {
		return database{}, err
	}
	r, err := s.db.Transact(
		ovsdb.Select("Open_vSwitch", everyRow, "_uuid"),
		ovsdb.Select("Bridge", ovsdb.Named(s.config.Bridge), "external_ids", "datapath_type", "fail_mode", "ports"),
		ovsdb.Select("QoS", s.noQoS().Where(), "_uuid"),
		ovsdb.Select("Port", ovsdb.Named(s.tunnelName()), "_uuid"),
		ovsdb.Select("Port", ovsdb.Has("external_ids", ovsdb.Map(map[string]string{bridgeKey: s.config.Bridge})), "_uuid", "name", "external_ids"),
	)
	return database{r.Row(0), r.Row(1), r.Row(2), r.Row(3), r.Rows(4)}, err
}

// owner returns the CNI network that the bridge serves, if it is ours.
func (d database) owner() string { return d.bridge.Map("external_ids")[networkKey] }

// checkOwnership keeps repair from replacing the flows of someone else's bridge.
func (s *session) checkOwnership(d database, hasPods bool) error {
	switch owner := d.owner(); {
	case d.bridge == nil:
	case owner == "" && d.bridge.UUID("ports") == "" && len(d.ports) == 0: // a set of one is written as its member
		return cni.BadKey("bridge", "names %s, which has ports and was not made by Sluice: choose another name", s.config.Bridge)
	case hasPods && owner != "" && owner != s.name:
		return cni.BadKey("bridge", "names %s, which has pods of the network %q: give each network a bridge of its own", s.config.Bridge, owner)
	case hasPods && owner != "" && d.bridge.String("datapath_type") != s.config.Datapath:
		return cni.BadKey("datapath", "has changed under running pods: change it back, or drain the node first")
	}
	return nil
}

// bridgeOps makes the bridge, or brings it up to date.
func (s *session) bridgeOps(d database, mtu int, tunnel bool) []ovsdb.Op {
	name := s.config.Bridge
	bridge := ovsdb.Row{
		"datapath_type": ovsdb.String(s.config.Datapath),
		"fail_mode":     ovsdb.String(failClosed),
		"protocols":     ovsdb.Set(ovsdb.String("OpenFlow10"), ovsdb.String("OpenFlow13"), ovsdb.String("OpenFlow14"), ovsdb.String("OpenFlow15")),
		"other_config":  ovsdb.Map(map[string]string{"hwaddr": model.GatewayMAC.String(), "disable-in-band": "true"}),
		"external_ids":  ovsdb.Map(map[string]string{networkKey: s.name}),
	}
	var ops []ovsdb.Op
	if d.root == nil {
		ops = append(ops, ovsdb.Insert("Open_vSwitch", uuid("Open_vSwitch", ""), nil))
	}
	if d.qos == nil {
		ops = append(ops, ovsdb.Insert("QoS", s.noQoS(), ovsdb.Row{"type": ovsdb.String("linux-noop")}))
	}
	if d.bridge == nil {
		ops = append(ops,
			ovsdb.Insert("Bridge", uuid("Bridge", name), ovsdb.Row{"name": ovsdb.String(name)}),
			ovsdb.Mutate("Open_vSwitch", everyRow, "bridges", "insert", uuid("Bridge", name).Value()))
		ops = append(ops, s.insertPort(name, ovsdb.Row{}, ovsdb.Row{"type": ovsdb.String("internal")})...)
	}
	ops = append(ops,
		ovsdb.Update("Bridge", ovsdb.Named(name), bridge),
		ovsdb.Update("Interface", ovsdb.Named(name), ovsdb.Row{"mtu_request": ovsdb.Int(mtu)}))

	// Without peers there is no tunnel, so that its UDP port is left to others.
	vxlan := ovsdb.Row{
		"type": ovsdb.String("vxlan"), "ofport_request": ovsdb.Int(pipeline.TunnelPort),
		"options": ovsdb.Map(map[string]string{"remote_ip": "flow", "key": "flow", "csum": "true", "dst_port": strconv.Itoa(s.config.VXLANPort)}),
	}
	switch {
	case tunnel && d.tunnel == nil:
		ops = append(ops, s.insertPort(s.tunnelName(), ovsdb.Row{}, vxlan)...)
	case tunnel:
		ops = append(ops, ovsdb.Update("Interface", ovsdb.Named(s.tunnelName()), vxlan))
	case d.tunnel != nil:
		ops = append(ops, s.deletePort(d.tunnel.UUID("_uuid")))
	}
	return ops
}

// checkTunnel returns an error if a tunnel is needed and the switch has not opened it.
func (s *session) checkTunnel(needed bool) error {
	if !needed {
		return nil
	}
	r, err := s.db.Transact(ovsdb.Select("Interface", ovsdb.Named(s.tunnelName()), "ofport", "error"))
	if err != nil {
		return err
	}
	if err := checkPort(s.tunnelName(), r.Row(0), pipeline.TunnelPort); err != nil {
		return fmt.Errorf("there is no tunnel to other nodes: %w; if another tunnel has UDP port %d, set vxlanPort on every node", err, s.config.VXLANPort)
	}
	return nil
}

// sync returns once ovs-vswitchd has acted on all that OVSDB holds now.
func (s *session) sync() error {
	r, err := s.db.Transact(
		ovsdb.Mutate("Open_vSwitch", everyRow, "next_cfg", "+=", ovsdb.Int(1)),
		ovsdb.Select("Open_vSwitch", everyRow, "next_cfg", "cur_cfg"))
	if err != nil {
		return err
	}
	for want, seen := r.Row(1).Int("next_cfg"), r.Row(1).Int("cur_cfg"); seen < want; seen = r.Row(1).Int("cur_cfg") {
		ops := []ovsdb.Op{
			ovsdb.WaitWhile("Open_vSwitch", everyRow, ovsdb.Row{"cur_cfg": ovsdb.Int(seen)}, waitSlice),
			ovsdb.Select("Open_vSwitch", everyRow, "cur_cfg"),
		}
		if r, err = s.outwait(s.db.Begin(ops...), ops); err != nil {
			return err
		}
	}
	return nil
}

// outwait repeats a transaction that waits on ovs-vswitchd, while that runs.
func (s *session) outwait(first ovsdb.Pending, ops []ovsdb.Op) (ovsdb.Results, error) {
	r, err := first.Wait()
	for ovsdb.IsTimeout(err) {
		if err = s.checkSwitchRuns(); err == nil {
			r, err = s.db.Transact(ops...)
		}
	}
	return r, err
}

// probe returns an error unless both daemons run and the datapath is there.
func (s *session) probe() error {
	if err := s.dialDB(); err != nil {
		return err
	}
	if err := s.checkSwitchRuns(); err != nil {
		return err
	}
	r, err := s.db.Transact(ovsdb.Select("Open_vSwitch", everyRow, "datapath_types"))
	if err != nil {
		return err
	}
	// The list is empty until the switch has first seen the database.
	offered := r.Row(0).Strings("datapath_types")
	if s.config.Datapath == ovsconfig.Kernel && (!links.HasKernelDatapath() || (len(offered) > 0 && !slices.Contains(offered, ovsconfig.Kernel))) {
		return cni.Errorf(cni.ErrNotAvailable,
			`Open vSwitch has no kernel datapath here: load it with "modprobe openvswitch" and restart ovs-vswitchd, or set "datapath": "netdev" for the slower userspace one`)
	}
	return nil
}
