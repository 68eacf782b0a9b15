package ovs_test

import (
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/google/go-cmp/cmp"
)

const stateDir = "/run/sluice-ovs/sluice0"

// slotCells returns the cells of the lease table, the first of which is its header.
func (s *site) slotCells() [][]byte {
	path := s.Path(stateDir + "/slots.v1")
	if info, err := os.Stat(path); err != nil || !info.Mode().IsRegular() { // a test may have put a pipe there
		return nil
	}
	table, _ := os.ReadFile(path)
	return slices.Collect(slices.Chunk(table, 32))
}

func (s *site) repairWanted() bool {
	cells := s.slotCells()
	return len(cells) == 0 || cells[0][8]&1 == 1
}

func (s *site) repairs() uint64 { return binary.LittleEndian.Uint64(s.slotCells()[0][8:]) >> 1 }

// traces lists all that the node keeps of pods, a line for each thing.
func (s *site) traces() []string {
	s.t.Helper()
	lines := strings.Split(s.sh(`ls /sys/class/net | sed -n 's/^slcv/veth &/p'
		ls %s/pods.v1 2>/dev/null | sed 's/^/record /'
		ls /var/lib/cni/networks/pods 2>/dev/null | sed -n 's/^[0-9f]/ipam &/p'
		ports=$(ovs-vsctl --bare --columns=name list interface); echo "$ports" | sed -n 's/^slcv/port &/p'
		flows=$(ovs-ofctl -O OpenFlow14 --no-names --no-stats dump-flows sluice0); echo "$flows" | sed -n 's/^ *cookie=0x11/flow &/p'`, stateDir), "\n")
	for i, cell := range s.slotCells() {
		if i > 0 && len(cell) == 32 && binary.LittleEndian.Uint64(cell) != 0 && binary.LittleEndian.Uint64(cell[8:]) == 0 {
			lines = append(lines, fmt.Sprint("lease ", i-1))
		}
	}
	slices.Sort(lines)
	return slices.DeleteFunc(lines, func(line string) bool { return line == "" })
}

// wantTraces fails the test unless the node keeps just what it did before.
func (s *site) wantTraces(want []string) {
	s.t.Helper()
	if got := s.traces(); !slices.Equal(got, want) {
		s.t.Fatalf("what the node keeps of pods differs (-want +got):\n%s", cmp.Diff(want, got))
	}
}
