package bridge

import (
	"errors"
	"fmt"
	"maps"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// interfaceRow leaves out the columns that are empty, unless all are asked for.
func (p Port) interfaceRow(all bool) ovsdb.Row {
	row := ovsdb.Row{}
	if all {
		row = ovsdb.Row{"type": ovsdb.String(""), "options": ovsdb.Pairs(), "ofport_request": ovsdb.Set(), "mtu_request": ovsdb.Set()}
	}
	if p.Type != "" {
		row["type"] = ovsdb.String(p.Type)
	}
	if len(p.Options) > 0 {
		row["options"] = ovsdb.Map(p.Options)
	}
	if p.Requested != 0 {
		row["ofport_request"] = ovsdb.Int(p.Requested)
	}
	if p.MTU != 0 {
		row["mtu_request"] = ovsdb.Int(p.MTU)
	}
	return row
}

func (p Port) externalIDs() map[string]string {
	return map[string]string{bridgeKey: p.Bridge, podKey: p.Record}
}

func (c *Client) insertPort(p Port) []ovsdb.Op {
	iface := p.interfaceRow(false)
	iface["name"] = ovsdb.String(p.Name)
	port := ovsdb.Row{"name": ovsdb.String(p.Name), "interfaces": uuid("Interface", p.Name).Value()}
	if p.Record != "" {
		port["qos"], port["external_ids"] = c.noQoS().Value(), ovsdb.Map(p.externalIDs())
	}
	return []ovsdb.Op{
		ovsdb.Insert("Interface", uuid("Interface", p.Name), iface),
		ovsdb.Insert("Port", uuid("Port", p.Name), port),
		ovsdb.Mutate("Bridge", ovsdb.Named(c.name), "ports", "insert", uuid("Port", p.Name).Value()),
	}
}

func (c *Client) updatePort(id ovsdb.UUID, p Port) []ovsdb.Op {
	ops := []ovsdb.Op{ovsdb.Update("Interface", ovsdb.Named(p.Name), p.interfaceRow(true))}
	if p.Record != "" {
		ops = append(ops, ovsdb.Update("Port", id.Where(), ovsdb.Row{"qos": c.noQoS().Value()}))
		ops = append(ops, setKeys("Port", id.Where(), "external_ids", p.externalIDs())...)
	}
	return ops
}

// removePort takes a port off whichever bridge has it, and OVSDB then drops its rows.
func removePort(id ovsdb.UUID) ovsdb.Op {
	return ovsdb.Mutate("Bridge", everyRow, "ports", "delete", id.Value())
}

// AddPort adds a pod's port, and returns once the switch has given it its number. The client must have dialled.
func (c *Client) AddPort(p Port) (wasThere bool, err error) {
	row := uuid("Interface", p.Name).Where()
	ops := []ovsdb.Op{
		ovsdb.WaitWhile("Interface", row, ovsdb.Row{"ofport": ovsdb.Set()}, waitSlice),
		ovsdb.Select("Interface", row, "ofport", "error"),
	}
	inserted, numbered := c.db.Begin(c.insertPort(p)...), c.db.Begin(ops...)
	// A refusal may only mean that the port is there already.
	_, refusal := inserted.Wait()
	if refusal != nil && !ovsdb.IsRefused(refusal) {
		return false, refusal
	}
	r, err := c.awaitSwitch(numbered, ops)
	if err == nil && r.Row(1) == nil {
		err = fmt.Errorf("the port %s is gone from the bridge", p.Name)
	} else if err == nil {
		err = Port{Name: p.Name, Number: r.Row(1).Int("ofport"), Error: r.Row(1).String("error")}.Check(p.Number)
	}
	if err != nil {
		return false, errors.Join(err, refusal)
	}
	return refusal != nil, nil
}

// RemovePort deletes a pod's port from OVSDB, and returns its record.
func (c *Client) RemovePort(name string) (record string, hasBridge bool, err error) {
	r, err := c.transact(
		ovsdb.Select("Bridge", ovsdb.Named(c.name), "name"),
		ovsdb.Select("Port", ovsdb.Named(name), "_uuid", "external_ids"),
		removePort(uuid("Port", name)))
	if actual := r.Row(1).UUID("_uuid"); actual != "" && actual != uuid("Port", name) { // put back by hand
		_, err = c.transact(removePort(actual))
	}
	return r.Row(1).Map("external_ids")[podKey], r.Row(0) != nil, err
}

// SameRow reports whether two ports differ only in what the switch has made of them.
func (p Port) SameRow(other Port) bool {
	return p.Type == other.Type && maps.Equal(p.Options, other.Options) && p.Requested == other.Requested && p.MTU == other.MTU &&
		p.NoQoS == other.NoQoS && p.Bridge == other.Bridge && p.Record == other.Record
}
