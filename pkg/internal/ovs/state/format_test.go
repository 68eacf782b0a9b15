package state

import (
	"encoding/hex"
	"errors"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

// Version 1 of the state folder, as running nodes have it. A release that
// stores something else needs a new version, and must still read this.
const (
	podID     = model.ID(0x6e2eca378b793a)
	podName   = "slcvrhep8romu9q"
	podRecord = `{"v":1,"sum":"a31639be450f4ac5","containerID":"4f1c","ifName":"eth0","namespace":"shop","slot":1,"addresses":[` +
		`{"address":"10.128.0.3/23","gateway":"10.128.0.1"},{"address":"fd00:1::3/64","gateway":"fd00:1::1"}]}`

	peerName   = "node-b"
	peerDigest = "76d1241755db3a3c"
	storedPeer = `{"v":1,"name":"node-b","address":"192.0.2.2","subnets":["10.128.2.0/23"]}`

	// Three slots, of which the pod holds the second, after one repair.
	slotTable = `
		0300000000000000 0200000000000000 dc4a89cda6c90b60 8877665544332211
		0000000000000000 0000000000000000 0200000000000000 0000000000000000
		3a798b37ca2e6e00 0000000000000000 c109ededdc0d4327 0000000000000000
		0000000000000000 0000000000000000 0400000000000000 0000000000000000`
)

var (
	pod = model.Pod{ContainerID: "4f1c", IfName: "eth0", Namespace: "shop", Slot: 1, Addresses: []model.Address{
		{Prefix: netip.MustParsePrefix("10.128.0.3/23"), Gateway: netip.MustParseAddr("10.128.0.1")},
		{Prefix: netip.MustParsePrefix("fd00:1::3/64"), Gateway: netip.MustParseAddr("fd00:1::1")},
	}}
	peer = model.Peer{Address: netip.MustParseAddr("192.0.2.2"), Subnets: []netip.Prefix{netip.MustParsePrefix("10.128.2.0/23")}}

	addresses = cmpopts.EquateComparable(netip.Addr{}, netip.Prefix{})
)

func version1(t *testing.T) map[string]string {
	table, err := hex.DecodeString(strings.Join(strings.Fields(slotTable), ""))
	must(t, err)
	return map[string]string{
		"sluice0/locks.v1": "", "sluice0/slots.v1": string(table),
		"sluice0/pods.v1/" + podName: podRecord, "sluice0/peers.v1/" + peerDigest: storedPeer,
	}
}

func lay(t *testing.T, files map[string]string) *Store {
	dir := t.TempDir()
	for name, data := range files {
		path := filepath.Join(dir, name)
		must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, []byte(data), 0o600)))
	}
	return Open(dir, t.TempDir(), "sluice0")
}

func TestTodaysFormatIsWritten(t *testing.T) {
	if id := model.IDOf("sluice0", "4f1c", "eth0"); id != podID || id.Name() != podName {
		t.Errorf("the pod is now %#x, named %s", id, id.Name())
	}
	dir := t.TempDir()
	s := Open(dir, t.TempDir(), "sluice0")
	defer s.Close()
	table, _, err := s.LockTable(t.Context())
	must(t, err)
	must(t, errors.Join(table.Rebuild(3, map[int]model.ID{1: podID}, false), table.Repaired(fingerprint), s.WritePod(podID, Encode(podID, pod)), s.WritePeer(peerName, peer)))
	files := version1(t)
	files["sluice0/locks.v1"], files["sluice0/pods.v1/"+podName] = string(make([]byte, 24)), strings.Replace(podRecord, `1,"sum":"a31639be450f4ac5"`, `2,"sum":"59cb84db25a62e10"`, 1)
	files["sluice0/slots.v1"] = files["sluice0/slots.v1"][:56] + "\x01" + files["sluice0/slots.v1"][57:] // the number of the change
	for name, want := range files {
		if got, err := os.ReadFile(filepath.Join(dir, name)); err != nil || string(got) != want {
			t.Errorf("%s: %v; -want +got:\n%s", name, err, cmp.Diff(want, string(got)))
		}
	}
}

func TestVersion1IsRead(t *testing.T) {
	s := lay(t, version1(t))
	if table := s.peek(t); !table.RepairedFor(fingerprint) || table.Size() != 3 || table.Repairs() != 1 || !cmp.Equal(table.Leases(), map[int]model.ID{1: podID}) {
		t.Errorf("the table has %d slots, %d repairs and the holders %v", table.Size(), table.Repairs(), table.Leases())
	}
	texts, err := s.PodTexts()
	if got, ok := Decode(podID, texts[podID]); err != nil || !ok || !cmp.Equal(got, pod, addresses) || len(texts) != 1 {
		t.Errorf("the pod is %+v, %v, among %v", got, err, texts)
	}
	if got, whole, err := s.Peers(); err != nil || !whole || !cmp.Equal(got, map[string]model.Peer{peerName: peer}, addresses) {
		t.Errorf("the peers are %v, %v", got, err)
	}
}

func TestUnknownVersionIsNotMisread(t *testing.T) {
	files := version1(t)
	for name, data := range files {
		files[name] = strings.Replace(data, `"v":1`, `"v":3`, 1)
	}
	s := lay(t, files)
	if got, ok := Decode(podID, files["sluice0/pods.v1/"+podName]); ok {
		t.Errorf("the pod is %+v", got)
	}
	if got, whole, err := s.Peers(); err != nil || whole || len(got) > 0 {
		t.Errorf("the peers are %v, %v", got, err)
	}
}

// During an upgrade, two releases exclude each other by these.
func TestVersion1Locks(t *testing.T) {
	s := lay(t, version1(t))
	defer s.Close()
	_, _, err := s.LockTable(t.Context())
	must(t, errors.Join(err, s.LockPod(t.Context(), podID)))
	unmark := s.MarkLeaving(podID)
	defer unmark()

	f, err := lockfile.OpenToRead(filepath.Join(s.dir, "locks.v1"))
	must(t, err)
	defer f.Release()
	for name, key := range map[string]lockfile.Key{"table": 0, "pod": lockfile.Key(podID), "departure": 1<<55 + lockfile.Key(podID)} {
		if _, held := f.Held(key, key); !held {
			t.Errorf("the %s lock is no longer %#x", name, key)
		}
	}
}

func TestAdditionsToVersion1AreRead(t *testing.T) {
	p := pod
	p.Link = model.Link{MTU: 1450, MAC: "02:00:00:00:00:01", Requested: true, InSandbox: true}
	want := strings.TrimSuffix(podRecord, "}") + `,"link":{"mtu":1450,"mac":"02:00:00:00:00:01","requested":true,"inSandbox":true},"linkSum":"2ee74b3bda36bea2"}`
	if got, ok := Decode(podID, want); !ok || !cmp.Equal(got, p, addresses) {
		t.Errorf("the record reads as %+v", got)
	}

	c := Config{
		Network: "pods", Entry: []byte(`{"subnets":["10.128.0.0/23"]}`), File: "/etc/cni/net.d/00-sluice.conflist",
		NodeAddress: netip.MustParseAddr("192.0.2.1"), TunnelSources: []netip.Addr{netip.MustParseAddr("2001:db8::1")},
	}
	want = `{"v":1,"sum":"f6f3ad485a0a7df3","network":"pods","entry":{"subnets":["10.128.0.0/23"]},"file":"/etc/cni/net.d/00-sluice.conflist",` +
		`"since":"1970-01-01T00:00:01.000000002Z","nodeAddress":"192.0.2.1","tunnelSources":["2001:db8::1"]}`
	if got, ok := DecodeConfig(want); !ok || !cmp.Equal(got, c, addresses) {
		t.Errorf("the config reads as %+v", got)
	}

	c.Number, c.Since = 2, 3
	want = strings.NewReplacer(`1,"sum":"f6f3ad485a0a7df3"`, `2,"sum":"84d22f5278f3bd5"`, `"since":"1970-01-01T00:00:01.000000002Z"`, `"number":2,"uptime":3`).Replace(want)
	if got, ok := DecodeConfig(want); !ok || !cmp.Equal(got, c, addresses) || c.Encode() != want {
		t.Errorf("version 2 of the config reads as %+v, and is now written\n%s", got, c.Encode())
	}
}
