package lockfile

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"sync"
	"sync/atomic"
	"testing"
	"time"
)

func mustOpen(t *testing.T, path string) File {
	t.Helper()
	f, err := Open(path)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(f.Release)
	return f
}

func TestAnAbandonedWaitKeepsNoLock(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks")
	holder, quitter, next := mustOpen(t, path), mustOpen(t, path), mustOpen(t, path)
	if err := errors.Join(holder.Lock(t.Context(), 1), quitter.Lock(t.Context(), 2)); err != nil {
		t.Fatal(err)
	}
	brief, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := quitter.Lock(brief, 1); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatalf("waiting for a held lock gave %v", err)
	}
	quitter.Release()
	if k, ok := next.Held(0, 9); !ok || k != 1 {
		t.Errorf("Held = %d, %v; want the holder's", k, ok)
	}
	if ok, err := next.TryLock(2); !ok {
		t.Errorf("the quitter's other lock is still held: %v", err)
	}
	holder.Release()
	patient, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	if err := next.Lock(patient, 1); err != nil {
		t.Errorf("the lock did not come free: %v", err)
	}
}

func TestRacingOpensOfJunkAgreeOnOneFile(t *testing.T) {
	for range 100 {
		path := filepath.Join(t.TempDir(), "locks")
		if err := os.Mkdir(path, 0o700); err != nil {
			t.Fatal(err)
		}
		var wg sync.WaitGroup
		var holders atomic.Int32
		for range 4 {
			wg.Go(func() {
				f, err := Open(path)
				if err != nil {
					t.Error(err)
					return
				}
				t.Cleanup(f.Release)
				if ok, _ := f.TryLock(0); ok {
					holders.Add(1)
				}
			})
		}
		if wg.Wait(); holders.Load() != 1 {
			t.Fatalf("%d hold the one lock", holders.Load())
		}
	}
}

func TestARingWakesASleeperWheneverItComes(t *testing.T) {
	path := filepath.Join(t.TempDir(), "locks")
	waker, sleeper := Futex{mustOpen(t, path), 8192}, Futex{mustOpen(t, path), 8192}
	waker.Wake(0)
	for value := range uint32(50) {
		woke := make(chan struct{})
		go func() {
			for sleeper.Value() == value {
				sleeper.Wait(value, time.Hour)
			}
			close(woke)
		}()
		time.Sleep(time.Duration(value) * 20 * time.Microsecond)
		waker.Wake(value + 1)
		select {
		case <-woke:
		case <-time.After(time.Minute):
			t.Fatalf("ring %d was lost", value)
		}
	}
}
