package bridge

import (
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// A Change is what to write in OVSDB. Parts that are nil are left alone.
type Change struct {
	Settings  []Settings
	Ports     []Port // to add, or to update if they are there
	Contended []Port // to add, unless their own ADD gets there first
	Remove    []Port // as they were read
	Listeners []string
	Timeouts  []Timeouts
	// Restart makes the switch take the bridge down first, and so make its own interface anew. It needs Settings.
	Restart bool
}

// Empty reports whether there is nothing to write.
func (ch Change) Empty() bool {
	return len(ch.Settings)+len(ch.Ports)+len(ch.Contended)+len(ch.Remove)+len(ch.Listeners)+len(ch.Timeouts) == 0
}

// Apply changes the rows that were read, and returns once the switch has acted on that.
func (c *Client) Apply(rows Rows, ch Change) error {
	if ch.Restart {
		if err := c.takeDown(); err != nil {
			return err
		}
	}
	var ops []ovsdb.Op
	for _, s := range ch.Settings {
		ops = append(ops, c.writeSettings(rows, s)...)
	}
	for _, p := range ch.Remove {
		ops = append(ops, removePort(p.uuid))
	}
	for _, p := range ch.Ports {
		if old, there := rows.Ports[p.Name]; there {
			ops = append(ops, c.updatePort(old.uuid, p)...)
		} else {
			ops = append(ops, c.insertPort(p)...)
		}
	}
	if ch.Listeners != nil {
		ops = append(ops, c.writeListeners(ch.Listeners)...)
	}
	if _, err := c.transact(append(ops, rows.datapath.set(ch.Timeouts)...)...); err != nil {
		return err
	}
	for _, p := range ch.Contended {
		if _, err := c.transact(c.insertPort(p)...); err != nil && !ovsdb.IsRefused(err) {
			return err
		}
	}
	c.CloseFlows() // the switch drops its connections for some changes
	return c.Sync()
}

// takeDown gives the bridge a type of datapath that no switch has. Deleting it would take its ports' rows along.
func (c *Client) takeDown() error {
	if _, err := c.transact(ovsdb.Update("Bridge", ovsdb.Named(c.name), ovsdb.Row{"datapath_type": ovsdb.String("sluice-restart")})); err != nil {
		return err
	}
	return c.Sync()
}

func (c *Client) writeSettings(rows Rows, s Settings) (ops []ovsdb.Op) {
	if !rows.root {
		ops = append(ops, ovsdb.Insert("Open_vSwitch", uuid("Open_vSwitch", ""), nil))
	}
	if !rows.qos {
		ops = append(ops, ovsdb.Insert("QoS", c.noQoS(), nil))
	}
	if len(rows.Settings) == 0 {
		ops = append(ops,
			ovsdb.Insert("Bridge", uuid("Bridge", c.name), ovsdb.Row{"name": ovsdb.String(c.name)}),
			ovsdb.Mutate("Open_vSwitch", everyRow, "bridges", "insert", uuid("Bridge", c.name).Value()))
	}
	bridge := ovsdb.Named(c.name)
	return slices.Concat(ops,
		[]ovsdb.Op{
			ovsdb.Update("QoS", c.noQoS().Where(), ovsdb.Row{"type": ovsdb.String(noQoSType)}),
			ovsdb.Update("Bridge", bridge, ovsdb.Row{"datapath_type": ovsdb.String(s.Datapath), "fail_mode": ovsdb.String(s.FailMode), "protocols": stringSet(s.Protocols)}),
		},
		setKeys("Bridge", bridge, "other_config", map[string]string{"hwaddr": s.MAC, "disable-in-band": strconv.FormatBool(s.NoInBand)}),
		setKeys("Bridge", bridge, "external_ids", map[string]string{networkKey: fmt.Sprint(s.Network, "@", s.Revision), configKey: s.Config}))
}

func stringSet(members []string) ovsdb.Value {
	atoms := make([]ovsdb.Value, len(members))
	for i, m := range members {
		atoms[i] = ovsdb.String(m)
	}
	return ovsdb.Set(atoms...)
}

// setKeys leaves a map's other keys alone.
func setKeys(table string, where ovsdb.Where, column string, keys map[string]string) []ovsdb.Op {
	return []ovsdb.Op{
		ovsdb.Mutate(table, where, column, "delete", stringSet(slices.Sorted(maps.Keys(keys)))),
		ovsdb.Mutate(table, where, column, "insert", ovsdb.Map(keys)),
	}
}

// The switch tells sockets apart by path, so those that it has already stay open.
func (c *Client) writeListeners(targets []string) (ops []ovsdb.Op) {
	var rows []ovsdb.Value
	for _, target := range targets {
		id := randomUUID()
		rows = append(rows, id.Value())
		ops = append(ops, ovsdb.Insert("Controller", id, ovsdb.Row{
			"target": ovsdb.String(target), "inactivity_probe": ovsdb.Int(0), "enable_async_messages": ovsdb.Value("false"),
		}))
	}
	return append(ops, ovsdb.Update("Bridge", ovsdb.Named(c.name), ovsdb.Row{"controller": ovsdb.Set(rows...)}))
}

// Ours returns the bridges that Sluice has set up.
func (c *Client) Ours() (names []string, err error) {
	r, err := c.transact(ovsdb.Select("Bridge", everyRow, "name", "external_ids"))
	for _, row := range r.Rows(0) {
		if _, ours := row.Map("external_ids")[networkKey]; ours {
			names = append(names, row.String("name"))
		}
	}
	return names, err
}

// Delete removes the bridge if it is ours, with all its rows, and with the last such bridge the time-outs of these zones.
func (c *Client) Delete(zones []int) error {
	ours, err := c.Ours()
	if err != nil {
		return err
	}
	r, err := c.transact(ovsdb.Select("Bridge", ovsdb.Named(c.name), "_uuid"), ovsdb.Select("Open_vSwitch", everyRow, "datapaths"))
	if err != nil || r.Row(0) != nil && !slices.Contains(ours, c.name) {
		return err
	}
	ops := []ovsdb.Op{ovsdb.Delete("QoS", c.noQoS().Where())}
	if r.Row(0) != nil {
		ops = append(ops, ovsdb.Mutate("Open_vSwitch", everyRow, "bridges", "delete", r.Row(0).UUID("_uuid").Value()))
	}
	if datapath := r.Row(1).Entries("datapaths").UUID(userspace); datapath != "" && !slices.ContainsFunc(ours, func(name string) bool { return name != c.name }) {
		for _, zone := range zones {
			ops = append(ops, ovsdb.Mutate("Datapath", datapath.Where(), "ct_zones", "delete", ovsdb.Set(ovsdb.Int(zone))))
		}
	}
	if _, err := c.transact(ops...); err != nil {
		return err
	}
	return c.Sync()
}
