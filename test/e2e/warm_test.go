//go:build e2e

package e2e

import (
	"bufio"
	"errors"
	"net"
	"sync"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/e2e/cluster"
)

// warmUps notes when each pod says that it has warmed up. A readiness probe would tell only
// to the second, and probing would take CPU from what is measured.
type warmUps struct {
	addr string
	mu   sync.Mutex
	at   map[string]time.Time
}

func listenForWarmUps(t *testing.T, n *cluster.Node) *warmUps {
	w := &warmUps{addr: n.Address + ":7000", at: map[string]time.Time{}}
	var conn net.PacketConn
	must(t, n.InNetwork(func() (err error) {
		conn, err = net.ListenPacket("udp4", w.addr)
		return err
	}))
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for name := make([]byte, 256); ; {
			size, from, err := conn.ReadFrom(name)
			if err != nil {
				return
			}
			w.mu.Lock()
			if _, told := w.at[string(name[:size])]; !told {
				w.at[string(name[:size])] = time.Now()
			}
			w.mu.Unlock()
			_, _ = conn.WriteTo([]byte{1}, from) // if this is lost, the pod says it again
		}
	}()
	return w
}

func (w *warmUps) await(t *testing.T, pod string) (at time.Time) {
	await(t, pod+" to warm up", func() error {
		w.mu.Lock()
		defer w.mu.Unlock()
		if at = w.at[pod]; at.IsZero() {
			return errors.New("it has not said so")
		}
		return nil
	})
	return at
}

// greeting is getFromNode without starting a process, for checking a hundred pods.
func greeting(n *cluster.Node, addr string) (line string, err error) {
	err = n.InNetwork(func() error {
		conn, err := net.DialTimeout("tcp", addr, 4*time.Second)
		if err != nil {
			return err
		}
		defer func() { _ = conn.Close() }()
		_ = conn.SetDeadline(time.Now().Add(time.Minute))
		line, err = bufio.NewReader(conn).ReadString('\n')
		return err
	})
	return line, err
}
