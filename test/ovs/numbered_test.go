package ovs_test

import (
	"encoding/binary"
	"errors"
	"maps"
	"net"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

// A numberedStream sends datagrams to an echo server, and does not wait for their echoes.
type numberedStream struct {
	t    *testing.T
	conn net.Conn

	mu      sync.Mutex
	next    uint32
	pending map[uint32]time.Time
	echoed  uint32 // the highest number
}

func startNumberedStream(t *testing.T, conn net.Conn) *numberedStream {
	s := &numberedStream{t: t, conn: conn, pending: map[uint32]time.Time{}}
	must(t, conn.SetDeadline(time.Time{}))
	t.Cleanup(func() { _ = conn.Close() })
	go func() {
		for s.send() == nil {
			time.Sleep(100 * time.Millisecond)
		}
	}()
	go func() {
		for data := make([]byte, 4); ; {
			if _, err := conn.Read(data); err != nil {
				return
			}
			s.mu.Lock()
			number := binary.BigEndian.Uint32(data)
			delete(s.pending, number)
			s.echoed = max(s.echoed, number)
			s.mu.Unlock()
		}
	}()
	return s
}

func (s *numberedStream) send() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.next++
	s.pending[s.next] = time.Now()
	_, err := s.conn.Write(binary.BigEndian.AppendUint32(nil, s.next))
	return err
}

// lost returns when each datagram was sent that has had no echo, once a later one than all of those has.
func (s *numberedStream) lost() (times []string) {
	s.mu.Lock()
	last := s.next
	s.mu.Unlock()
	rig.Eventually(s.t, "an echo from "+s.conn.RemoteAddr().String(), func() error {
		s.mu.Lock()
		defer s.mu.Unlock()
		if s.echoed <= last {
			return errors.New("none has come")
		}
		for _, number := range slices.Sorted(maps.Keys(s.pending)) {
			if number <= last {
				times = append(times, s.pending[number].UTC().Format("15:04:05.000 to ")+s.conn.RemoteAddr().String())
			}
		}
		return nil
	})
	return times
}
