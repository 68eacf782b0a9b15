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
)

func TestPodLockExcludesOnlyThatPod(t *testing.T) {
	s := newStore(t, 1)
	other := s.another(t)
	must(t, s.LockPod(t.Context(), idOf(0)))
	if other.TryLockPod(idOf(0)) || !other.TryLockPod(idOf(1)) {
		t.Error("want the locked pod busy, and another free")
	}
	_, _, err := other.LockTable(t.Context())
	must(t, err)

	s.Close()
	if !other.TryLockPod(idOf(0)) {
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
	check := func(when string, leaving, lately bool) {
		t.Helper()
		got := []bool{watcher.IsLeaving(idOf(0)), watcher.IsLeaving(idOf(1)), watcher.AnyLeftWithin(0), watcher.AnyLeftWithin(time.Hour)}
		if diff := cmp.Diff([]bool{leaving, false, leaving, lately}, got); diff != "" {
			t.Errorf("%s: this pod, another, any now, any lately (-want +got):\n%s", when, diff)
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

		past := time.Now().Add(-2 * time.Hour)
		must(t, os.Chtimes(filepath.Join(s.dir, locksFile), past, past))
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
	for _, place := range []string{locksFile, tableFile, tableFile + ".new", podsDir, peersDir, podsDir + "/" + podName, peersDir + "/" + peerFile} {
		for kind, put := range junk {
			t.Run(kind+" at "+place, func(t *testing.T) {
				s := Open(t.TempDir(), "br0")
				defer s.Close()
				path := filepath.Join(s.dir, place)
				must(t, os.MkdirAll(filepath.Dir(path), 0o700))
				must(t, put(path))

				table, _, err := s.LockTable(t.Context())
				must(t, err)
				peers, err := s.Peers()
				if _, unread := s.ReadPod(podID); err != nil || len(peers) > 0 || unread == nil || table.Sound() {
					t.Errorf("junk was read as state: peers %v, %v; pod %v; table %v", peers, err, unread, table.Sound())
				}
				must(t, errors.Join(table.Rebuild(1, nil), s.WritePod(podID, pod), s.WritePeer(peerName, peer)))
				_, stored := s.Peer(peerName)
				if _, err := s.ReadPod(podID); err != nil || !stored || !s.PeekTable().Sound() {
					t.Errorf("afterwards: pod %v; peer %v; table %v", err, stored, s.PeekTable().Sound())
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
	must(t, errors.Join(s.WritePod(podID, pod), s.WritePeer(peerName, peer)))
	for range 2 {
		must(t, errors.Join(s.RemovePod(podID), s.RemovePeer(peerName)))
		if peers, err := s.Peers(); err != nil || len(peers) > 0 || len(s.Recorded()) > 0 {
			t.Errorf("left: peers %v, %v; pods %v", peers, err, s.Recorded())
		}
	}
}
