package network

import (
	"fmt"
	"math/rand/v2"
	"path/filepath"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
)

// listeners is how many OpenFlow sockets a bridge gets beside its own. The
// switch accepts one connection from each in a pass over all its ports, so
// with only one, a burst of n pods would cost it n passes.
const listeners = 16

func (n *Network) managementSocket() string {
	return filepath.Join(n.config.OVSRunDir, n.config.Bridge+".mgmt")
}

func (n *Network) listenerName(i int) string { return fmt.Sprintf("%s.of%d", n.config.Bridge, i) }

// anyListener returns the path of one of the sockets, which may not exist.
func (n *Network) anyListener() string {
	return filepath.Join(n.config.OVSRunDir, n.listenerName(rand.IntN(listeners)))
}

// restoreListeners gives the bridge its extra sockets. The switch takes only a
// path that spells its run folder as it does itself, so that is read from the
// address to which it bound the management socket.
func (s *session) restoreListeners() error {
	bound, err := socket.BoundPath(s.ctx, s.managementSocket())
	if err != nil {
		return err
	}
	var ops []ovsdb.Op
	var rows []ovsdb.Value
	for i := range listeners {
		target := "punix:" + bound[:strings.LastIndex(bound, "/")+1] + s.listenerName(i)
		id := ovsdb.NewUUID(rand.Uint64(), rand.Uint64())
		rows = append(rows, id.Value())
		ops = append(ops, ovsdb.Insert("Controller", id, ovsdb.Row{
			"target": ovsdb.String(target), "inactivity_probe": ovsdb.Int(0), "enable_async_messages": ovsdb.Value("false"),
		}))
	}
	// It tells sockets apart by path, so those that it has already stay open.
	_, err = s.db.Transact(append(ops, ovsdb.Update("Bridge", ovsdb.Named(s.config.Bridge), ovsdb.Row{"controller": ovsdb.Set(rows...)}))...)
	return err
}
