package state

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

func TestPodLockExcludesOnlyThatPod(t *testing.T) {
	s := newStore(t, 1)
	other := s.another(t)
	must(t, s.LockPod(t.Context(), idOf(0)))
	try := func(id model.ID) bool {
		locked, err := other.TryLockPod(id)
		must(t, err)
		return locked
	}
	if try(idOf(0)) || !try(idOf(1)) || !other.IsBusy(idOf(0)) || other.IsBusy(idOf(2)) {
		t.Error("want the locked pod busy, and another free")
	}
	_, _, err := other.LockTable(t.Context())
	must(t, err)

	s.Close()
	if !try(idOf(0)) {
		t.Error("the lock outlived its store")
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	if err := s.another(t).LockPod(ended, idOf(0)); !errors.Is(err, context.Canceled) {
		t.Errorf("waiting for a held lock: %v; want the context's error", err)
	}
}

func TestDeparturesAreSeenByOthers(t *testing.T) {
	watcher := newStore(t, 1)
	const lately = 10 * time.Second
	check := func(when string, leaving, anyLately bool) {
		t.Helper()
		got := []bool{watcher.IsLeaving(idOf(0)), watcher.IsLeaving(idOf(1)), time.Since(watcher.Departures().Last) < lately}
		if diff := cmp.Diff([]bool{leaving, false, anyLately}, got); diff != "" {
			t.Errorf("%s: this pod, another, any lately (-want +got):\n%s", when, diff)
		}
	}
	check("at first", false, false)

	for _, killed := range []bool{false, true} {
		s := watcher.another(t)
		must(t, s.LockPod(t.Context(), idOf(0)))
		unmark := s.MarkLeaving(idOf(0))
		check("during a DEL", true, true)
		if !killed {
			unmark()
			check("after a DEL", false, true)
		}
		s.Close()
		check("after its process ended", false, true)

		watcher.note(lastAt, now()-uint64(2*lately))
		check("long after", false, false)
	}
}

func TestJunkInPlaceOfStateIsReplaced(t *testing.T) {
	bystander := filepath.Join(t.TempDir(), "bystander")
	must(t, os.WriteFile(bystander, []byte("untouched"), 0o600))
	junk := map[string]func(path string) error{
		"a file":   func(path string) error { return os.WriteFile(path, []byte("junk"), 0o600) },
		"a folder": func(path string) error { return os.MkdirAll(filepath.Join(path, "inner"), 0o700) },
		"a pipe":   func(path string) error { return unix.Mkfifo(path, 0o600) },
		"a link":   func(path string) error { return os.Symlink(bystander, path) },
	}
	for _, place := range []string{locksFile, tableFile, tableFile + ".new", podsDir, peersDir, podsDir + "/" + podName, peersDir + "/" + peerDigest, configFile, lastADDFile} {
		for kind, put := range junk {
			t.Run(kind+" at "+place, func(t *testing.T) {
				s := Open(t.TempDir(), t.TempDir(), "br0")
				defer s.Close()
				path := filepath.Join(s.dir, place)
				must(t, os.MkdirAll(filepath.Dir(path), 0o700))
				must(t, put(path))

				table, _, err := s.LockTable(t.Context())
				must(t, err)
				peers, _, err := s.Peers()
				text, podErr := s.PodText(podID)
				if _, read := Decode(podID, text); errors.Join(err, podErr) != nil || len(peers) > 0 || read || table.Sound() {
					t.Errorf("junk was read as state: peers %v, %v; pod %q, %v; table %v", peers, err, text, podErr, table.Sound())
				}
				must(t, errors.Join(table.Rebuild(1, nil, false), s.WritePod(podID, podRecord), s.WritePeer(peerName, peer), s.WriteConfig("config")))
				s.NoteADD(7)
				peers, _, _ = s.Peers()
				stored := peers[peerName]
				text, _ = s.PodText(podID)
				if config, _ := s.ConfigText(); text != podRecord || stored.Address != peer.Address || !s.peek(t).Sound() || config != "config" || s.LastADD() != 7 {
					t.Errorf("afterwards: pod %q; peer %v; table %v; config %q; last ADD %v", text, stored, s.peek(t).Sound(), config, s.LastADD())
				}
				if data, err := os.ReadFile(bystander); string(data) != "untouched" {
					t.Errorf("the link's target now holds %q, %v", data, err)
				}
			})
		}
	}
}

func TestRemovingTwiceIsNoError(t *testing.T) {
	s := newStore(t, 1)
	must(t, errors.Join(s.WritePod(podID, podRecord), s.WritePeer(peerName, peer)))
	for range 2 {
		must(t, errors.Join(s.RemovePod(podID), s.RemovePeer(peerName)))
		pods, podErr := s.PodTexts()
		if peers, _, err := s.Peers(); errors.Join(err, podErr) != nil || len(peers)+len(pods) > 0 {
			t.Errorf("left: peers %v, %v; pods %v", peers, err, pods)
		}
	}
}

func TestLocksOfALostFolderGiveNoRightsInTheNext(t *testing.T) {
	s := newStore(t, 1)
	must(t, s.LockPod(t.Context(), idOf(0)))
	table, unlock, err := s.LockTable(t.Context())
	must(t, errors.Join(err, os.RemoveAll(s.dir)))
	next := s.another(t)
	fresh, unlockFresh, err := next.LockTable(t.Context())
	must(t, errors.Join(err, fresh.Rebuild(1, nil, false)))
	unlockFresh()

	if table.Take(0, idOf(0)) == nil || s.WritePod(podID, podRecord) == nil || s.Intact() || next.peek(t).Holder(0) != 0 {
		t.Error("the holder of the lost folder's lock could write")
	}
	unlock()
	if _, _, err := s.LockTable(t.Context()); err != nil || !s.Intact() || s.Reopened() != 1 || !next.IsBusy(idOf(0)) || !next.TableIsLocked() {
		t.Errorf("locking again: %v; want the pod's lock and the table's in the new folder", err)
	}
}
