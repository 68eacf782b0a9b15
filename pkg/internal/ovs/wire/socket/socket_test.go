package socket_test

import (
	"context"
	"errors"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/wire/socket"
)

func listen(t *testing.T) (*net.UnixListener, string) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "s")
	l, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = l.Close() })
	return l, path
}

// listenFull returns a listener that has no room for another connection.
func listenFull(t *testing.T) (*net.UnixListener, string) {
	t.Helper()
	l, path := listen(t)
	raw, err := l.SyscallConn()
	if err != nil {
		t.Fatal(err)
	}
	if closed := raw.Control(func(fd uintptr) { err = unix.Listen(int(fd), 1) }); closed != nil || err != nil {
		t.Fatal(closed, err)
	}
	for {
		conn, err := net.Dial("unix", path)
		if errors.Is(err, unix.EAGAIN) {
			return l, path
		} else if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = conn.Close() })
	}
}

func TestDialWaitsOutAFullBacklog(t *testing.T) {
	l, path := listenFull(t)
	var dials errgroup.Group
	for range 50 {
		dials.Go(func() error {
			conn, err := socket.Dial(t.Context(), path)
			if err != nil {
				return err
			}
			return conn.Close()
		})
	}

	// This outlasts one connect, so the others have had to try again too.
	ctx, cancel := context.WithTimeout(t.Context(), 300*time.Millisecond)
	defer cancel()
	if _, err := socket.Dial(ctx, path); !errors.Is(err, context.DeadlineExceeded) || socket.IsDown(err) {
		t.Errorf("while nothing is accepted, Dial = %v; want the context's error", err)
	}

	go func() {
		for conn, err := l.Accept(); err == nil; conn, err = l.Accept() {
			_ = conn.Close()
		}
	}()
	if err := dials.Wait(); err != nil {
		t.Error(err)
	}
}

func TestIsDown(t *testing.T) {
	l, stale := listen(t)
	l.SetUnlinkOnClose(false)
	if err := l.Close(); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]bool{stale: true, stale + "-missing": true, stale + strings.Repeat("x", 108): false} {
		_, err := socket.Dial(t.Context(), path)
		if err == nil || socket.IsDown(err) != want || !strings.Contains(err.Error(), path) {
			t.Errorf("Dial(%s) = %v; want an error that names it, with IsDown %v", path, err, want)
		}
	}
}

func TestContextEndsReadsAndWrites(t *testing.T) {
	_, path := listen(t)
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	conn, err := socket.Dial(ctx, path)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	errs := make(chan error)
	for _, call := range []func([]byte) (int, error){conn.Read, conn.Write} {
		go func() {
			_, err := call(make([]byte, 16<<20)) // more than the socket holds
			errs <- err
		}()
	}
	cancel()
	for range 2 {
		if err := <-errs; !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("after the context ended: %v; want a deadline error", err)
		}
	}
}

func TestBoundPathIsTheListenersSpelling(t *testing.T) {
	_, path := listen(t)
	link := filepath.Join(t.TempDir(), "link")
	if err := os.Symlink(path, link); err != nil {
		t.Fatal(err)
	}
	conn, err := socket.Dial(t.Context(), link)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = conn.Close() }()
	if got := conn.BoundPath(); got != path {
		t.Errorf("got %q, want %q", got, path)
	}
}
