package ovsdb_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/ovsdb"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
	"github.com/sluice-cni/sluice/pkg/node"
)

const dbSocket = "/run/openvswitch/db.sock"

var everyRow ovsdb.Where

// A server is a real ovsdb-server, in a node of its own.
type server struct {
	*node.Node
	t *testing.T
}

func startServer(t *testing.T) server {
	t.Helper()
	n, err := node.Start(t.Context(), node.Options{})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(n.Close)
	if err := n.StartDaemon(t.Context(), node.OVSDBServer); err != nil {
		t.Fatal(err)
	}
	return server{n, t}
}

func (s server) dial(ctx context.Context, path string) *ovsdb.Conn {
	s.t.Helper()
	stream, err := socket.Dial(ctx, s.Path(path))
	if err != nil {
		s.t.Fatal(err)
	}
	conn := ovsdb.NewConn(stream)
	s.t.Cleanup(conn.Close)
	return conn
}

func (s server) run(program string, args ...string) string {
	s.t.Helper()
	out, err := s.Run(s.t.Context(), program, args...)
	if err != nil {
		s.t.Fatal(err)
	}
	return strings.TrimSpace(out)
}

func (s server) pid() string {
	s.t.Helper()
	pid, err := s.PID(node.OVSDBServer)
	if err != nil {
		s.t.Fatal(err)
	}
	return strconv.Itoa(pid)
}

func (s server) signal(name string) { s.run("sh", "-c", "kill -"+name+" "+s.pid()) }

func TestEveryOperation(t *testing.T) {
	s := startServer(t)
	conn := s.dial(t.Context(), dbSocket)
	id := ovsdb.NewUUID(1, 2)
	ids := map[string]string{"quote": `"},\`, "long": strings.Repeat("é", 200_000)} // many reads' worth
	r, err := conn.Transact(
		ovsdb.Insert("Bridge", id, ovsdb.Row{"name": ovsdb.String("br0"), "external_ids": ovsdb.Map(ids)}),
		ovsdb.Mutate("Open_vSwitch", everyRow, "bridges", "insert", id.Value()),
		ovsdb.Update("Bridge", id.Where(), ovsdb.Row{"protocols": ovsdb.Set(ovsdb.String("OpenFlow13"), ovsdb.String("OpenFlow14"))}),
		ovsdb.Select("Bridge", ovsdb.Named("br0"), "_uuid", "protocols", "external_ids"),
		ovsdb.Select("Bridge", ovsdb.Named("br1"), "name"))
	if err != nil {
		t.Fatal(err)
	}
	if row := r.Row(3); row.UUID("_uuid") != id || !cmp.Equal(row.Strings("protocols"), []string{"OpenFlow13", "OpenFlow14"}) || !cmp.Equal(row.Map("external_ids"), ids) {
		t.Errorf("read back %.300s", fmt.Sprintf("%s", row))
	}
	if r.Row(4) != nil {
		t.Errorf("a name that no bridge has found %s", r.Row(4))
	}
	if got := s.run("ovs-vsctl", "get", "Bridge", "br0", "_uuid"); got != string(id) {
		t.Errorf("ovs-vsctl sees the UUID %s, want %s", got, id)
	}
}

func TestRefusalChangesNothing(t *testing.T) {
	s := startServer(t)
	s.run("ovs-vsctl", "--no-wait", "add-br", "br0")
	conn, id := s.dial(t.Context(), dbSocket), ovsdb.NewUUID(1, 2)
	count := ovsdb.Mutate("Open_vSwitch", everyRow, "next_cfg", "+=", ovsdb.Int(1))
	for name, c := range map[string]struct {
		ops     []ovsdb.Op
		timeout bool
	}{
		"an unknown table": {[]ovsdb.Op{count, ovsdb.Select("Bridges", everyRow)}, false},
		"a wait in vain":   {[]ovsdb.Op{count, ovsdb.WaitWhile("Bridge", everyRow, ovsdb.Row{"name": ovsdb.String("br0")}, time.Millisecond)}, true},
		// Found only at the commit, so its error follows the last operation's result.
		"a name in use": {[]ovsdb.Op{
			count, ovsdb.Insert("Bridge", id, ovsdb.Row{"name": ovsdb.String("br0")}), ovsdb.Mutate("Open_vSwitch", everyRow, "bridges", "insert", id.Value()),
		}, false},
	} {
		if _, err := conn.Transact(c.ops...); !ovsdb.IsRefused(err) || ovsdb.IsTimeout(err) != c.timeout {
			t.Errorf("%s: %v; want a refusal, timeout %v", name, err, c.timeout)
		}
	}
	if r, err := conn.Transact(count, ovsdb.Select("Open_vSwitch", everyRow, "next_cfg")); err != nil || r.Row(1).Int("next_cfg") != 1 {
		t.Errorf("afterwards: %s, %v; want the first change to next_cfg", r, err)
	}
}

func waitForChange(conn *ovsdb.Conn) ovsdb.Pending {
	return conn.Begin(
		ovsdb.WaitWhile("Open_vSwitch", everyRow, ovsdb.Row{"cur_cfg": ovsdb.Int(0)}, time.Hour),
		ovsdb.Select("Open_vSwitch", everyRow, "cur_cfg"))
}

func TestReplyMayOvertakeAnother(t *testing.T) {
	conn := startServer(t).dial(t.Context(), dbSocket)
	first := waitForChange(conn)
	second := conn.Begin(ovsdb.Select("Open_vSwitch", everyRow, "cur_cfg"), ovsdb.Update("Open_vSwitch", everyRow, ovsdb.Row{"cur_cfg": ovsdb.Int(7)}))
	if r, err := first.Wait(); err != nil || r.Row(1).Int("cur_cfg") != 7 {
		t.Errorf("the wait: %s, %v; want 7", r, err)
	}
	if r, err := second.Wait(); err != nil || string(r.Row(0)["cur_cfg"]) != "0" {
		t.Errorf("the change: %s, %v; want 0", r, err)
	}
}

func TestWaitEndsWithTheContextOrTheServer(t *testing.T) {
	s := startServer(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	cancelled, orphaned := waitForChange(s.dial(ctx, dbSocket)), waitForChange(s.dial(t.Context(), dbSocket))
	cancel()
	if _, err := cancelled.Wait(); err == nil || ovsdb.IsRefused(err) {
		t.Errorf("after the context ended: %v; want a broken connection", err)
	}
	s.signal("KILL")
	if _, err := orphaned.Wait(); err == nil || ovsdb.IsRefused(err) {
		t.Errorf("after the server died: %v; want a broken connection", err)
	}
}

func TestCallOnTheControlSocket(t *testing.T) {
	s := startServer(t)
	conn := s.dial(t.Context(), "/run/openvswitch/ovsdb-server."+s.pid()+".ctl")
	if err := conn.Call("no-such-command"); !ovsdb.IsRefused(err) || !strings.Contains(err.Error(), "no-such-command") {
		t.Errorf("an unknown command: %v", err)
	}
	if err := conn.Call("version"); err != nil {
		t.Error(err)
	}
}

func TestFullBacklog(t *testing.T) {
	s := startServer(t)
	s.signal("STOP")
	for {
		conn, err := net.Dial("unix", s.Path(dbSocket))
		if errors.Is(err, unix.EAGAIN) {
			break
		} else if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
	const clients = 100
	var all errgroup.Group
	for range clients {
		all.Go(func() error {
			stream, err := socket.Dial(t.Context(), s.Path(dbSocket))
			if err != nil {
				return err
			}
			conn := ovsdb.NewConn(stream)
			defer conn.Close()
			_, err = conn.Transact(ovsdb.Mutate("Open_vSwitch", everyRow, "next_cfg", "+=", ovsdb.Int(1)))
			return err
		})
	}
	s.signal("CONT")
	if err := all.Wait(); err != nil {
		t.Fatal(err)
	}
	if got := s.run("ovs-vsctl", "get", "Open_vSwitch", ".", "next_cfg"); got != strconv.Itoa(clients) {
		t.Errorf("%s of %d transactions ran", got, clients)
	}
}
