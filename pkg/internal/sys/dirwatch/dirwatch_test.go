package dirwatch

import (
	"context"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// sightings runs w, and returns a function that waits for a call in which the
// file "f" is or is not there.
func sightings(t *testing.T, w Watcher) func(want bool) {
	seen := make(chan bool)
	go w.Run(t.Context(), func() {
		_, err := os.Stat(filepath.Join(w.Dir, "f"))
		select {
		case seen <- err == nil:
		case <-t.Context().Done():
		}
	})
	return func(want bool) {
		t.Helper()
		for limit := time.After(time.Minute); ; {
			select {
			case got := <-seen:
				if got == want {
					return
				}
			case <-limit:
				t.Fatalf("no call in which the file's presence is %v", want)
			}
		}
	}
}

func create(t *testing.T, dir string) {
	t.Helper()
	if err := os.MkdirAll(dir, 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(filepath.Join(dir, "f"), nil, 0o644); err != nil {
		t.Fatal(err)
	}
}

func TestChangesAndWakesCauseACall(t *testing.T) {
	dir, wake := t.TempDir(), make(chan struct{}, 1)
	await := sightings(t, Watcher{Dir: dir, Poll: time.Hour, Wake: wake})
	await(false)
	wake <- struct{}{}
	await(false)
	create(t, dir)
	await(true)
}

func TestFolderMayComeAndGo(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "late")
	await := sightings(t, Watcher{Dir: dir, Poll: 10 * time.Millisecond})
	for range 2 {
		await(false)
		create(t, dir)
		await(true)
		if err := os.RemoveAll(dir); err != nil {
			t.Fatal(err)
		}
	}
}

func TestOnlyAFailureIsRetried(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	calls := 0
	Watcher{Dir: t.TempDir(), Poll: time.Hour}.RunRetrying(ctx, time.Millisecond, func() bool {
		if calls++; calls == 3 {
			time.AfterFunc(50*time.Millisecond, cancel)
		}
		return calls >= 3
	})
	if calls != 3 {
		t.Errorf("%d calls, want two that fail and one that succeeds", calls)
	}
}
