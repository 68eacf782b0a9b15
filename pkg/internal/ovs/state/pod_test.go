package state

import (
	"testing"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

func TestNamesFitAnInterfaceAndParseBack(t *testing.T) {
	seen := map[model.ID]bool{}
	for n := range 10_000 {
		id := idOf(n)
		if back, ok := model.ParseName(id.Name()); !ok || back != id || len(id.Name()) >= unix.IFNAMSIZ || seen[id] {
			t.Fatalf("%#x is named %s, which parses as %#x, %v; seen before: %v", id, id.Name(), back, ok, seen[id])
		}
		seen[id] = true
	}
	for _, name := range []string{"", "slcv", "eth0", "slcv1", "g0000000000", "slcvG0000000000", "slcv0g0000000000", "slcvw0000000000", podName + ".new"} {
		if _, ok := model.ParseName(name); ok {
			t.Errorf("%q passes for a pod's name", name)
		}
	}
}

// Repair acts on every field: it gives the container ID and interface name to
// an IPAM plugin to free, and finds the bandwidth limit by them.
func TestDamagedRecordIsRefused(t *testing.T) {
	p := pod
	p.Link = model.Link{MTU: 1450, MAC: "02:00:00:00:00:01"}
	for _, data := range damaged([]byte(Encode(podID, p))) {
		if got, ok := Decode(podID, string(data)); ok && !cmp.Equal(got, p, addresses) {
			t.Fatalf("%s passes for the record", data)
		}
	}
	if _, ok := Decode(podID+1, Encode(podID, pod)); ok {
		t.Error("a record passes for another pod's")
	}
}

func FuzzRecord(f *testing.F) {
	f.Add("4f1c", "eth0", "shop", []byte(podRecord))
	f.Add("\"\x00", "\xff", "\xc3<\n", []byte(`{"v":1,"addresses":[null]}`))
	f.Fuzz(func(t *testing.T, containerID, ifName, namespace string, data []byte) {
		p, id := pod, model.IDOf("br0", containerID, ifName)
		p.ContainerID, p.IfName, p.Namespace = containerID, ifName, namespace
		if _, ok := Decode(id, Encode(id, p)); !ok {
			t.Errorf("%s does not read back", Encode(id, p))
		}
		if got, ok := Decode(podID, string(data)); ok && (len(got.Addresses) == 0 || got.Slot < 0 || got.Slot >= model.MaxSlots) {
			t.Errorf("%s gives a pod that cannot be wired: %+v", data, got)
		}
	})
}
