package node

import (
	"errors"
	"runtime"

	"golang.org/x/sys/unix"
)

// onSpareThread runs f on a thread that ends with it, so that f may move the
// thread into other namespaces.
func onSpareThread(f func() error) error {
	done := make(chan error, 1)
	go func() {
		err := errors.New("the function given to Do did not return")
		defer func() { done <- err }()
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			err = f()
			return
		}
		// The main thread never ends, and /proc/self shows its namespaces. Holding it
		// makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		err = onSpareThread(f)
	}()
	return <-done
}
