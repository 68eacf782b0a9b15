package bridge

import (
	"maps"
	"math/rand/v2"
	"slices"
	"strconv"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
)

// Timeouts are those of one zone of the userspace connection tracker.
type Timeouts struct {
	Zone    int
	Seconds map[string]int // by the names of ovs-vswitchd.conf.db(5)
}

const userspace = "netdev"

// A datapathRow holds the zones of the userspace datapath. Others may have made it, and may use it too.
type datapathRow struct{ uuid ovsdb.UUID }

func (r *Rows) readTimeouts(root ovsdb.Row, datapaths, zones, policies map[ovsdb.UUID]ovsdb.Row) {
	r.datapath.uuid = root.Entries("datapaths").UUID(userspace)
	entries := datapaths[r.datapath.uuid].Entries("ct_zones")
	for key := range entries {
		t := Timeouts{Seconds: map[string]int{}}
		t.Zone, _ = strconv.Atoi(key) // the schema makes it a number
		seconds := policies[zones[entries.UUID(key)].UUID("timeout_policy")].Entries("timeouts")
		for name := range seconds {
			t.Seconds[name] = seconds.Int(name)
		}
		r.Timeouts = append(r.Timeouts, t)
	}
}

func randomUUID() ovsdb.UUID { return ovsdb.NewUUID(rand.Uint64(), rand.Uint64()) }

func (d datapathRow) set(timeouts []Timeouts) (ops []ovsdb.Op) {
	if d.uuid == "" && len(timeouts) > 0 {
		// If another bridge's repair has just added one, OVSDB keeps that and drops this, and the next pass finds it.
		d.uuid = randomUUID()
		ops = append(ops, ovsdb.Insert("Datapath", d.uuid, nil),
			ovsdb.Mutate("Open_vSwitch", everyRow, "datapaths", "insert", ovsdb.Pairs(ovsdb.Pair(ovsdb.String(userspace), d.uuid.Value()))))
	}
	for _, t := range timeouts {
		var seconds []ovsdb.Value
		for _, name := range slices.Sorted(maps.Keys(t.Seconds)) {
			seconds = append(seconds, ovsdb.Pair(ovsdb.String(name), ovsdb.Int(t.Seconds[name])))
		}
		policy, zone := randomUUID(), randomUUID()
		ops = append(ops,
			ovsdb.Insert("CT_Timeout_Policy", policy, ovsdb.Row{"timeouts": ovsdb.Pairs(seconds...)}),
			ovsdb.Insert("CT_Zone", zone, ovsdb.Row{"timeout_policy": policy.Value()}),
			ovsdb.Mutate("Datapath", d.uuid.Where(), "ct_zones", "delete", ovsdb.Set(ovsdb.Int(t.Zone))),
			ovsdb.Mutate("Datapath", d.uuid.Where(), "ct_zones", "insert", ovsdb.Pairs(ovsdb.Pair(ovsdb.Int(t.Zone), zone.Value()))))
	}
	return ops
}

// RenewTimeouts makes the switch apply time-outs that OVSDB has already. From version 3.3 it takes those of a zone
// that is new to it, as all are when it starts, for unchanged. So this changes them, and changes them back.
func (c *Client) RenewTimeouts(rows Rows, timeouts []Timeouts) error {
	var other []Timeouts
	for _, t := range timeouts {
		longer := Timeouts{t.Zone, map[string]int{}}
		for name, seconds := range t.Seconds {
			longer.Seconds[name] = seconds + 1
		}
		other = append(other, longer)
	}
	if err := c.Apply(rows, Change{Timeouts: other}); err != nil {
		return err
	}
	return c.Apply(rows, Change{Timeouts: timeouts})
}
