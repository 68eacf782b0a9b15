package vswitch

import (
	"context"
	"errors"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/pause"
)

// In an upgrade a node has two pods for a while. The new one starts first, so that no time goes on
// pulling its image. The old one hands over to it, and takes the switch back if the new one fails.

// stateDir need not outlive a boot, since the agent fills an empty database.
const (
	stateDir = "/run/sluice-switch"
	lockPath = stateDir + "/locks.v1"
	database = stateDir + "/conf.db"
)

// The locks. Only asking is ever held during a wait for another, which is running.
const (
	present lockfile.Key = iota // shared by all
	asking                      // held by a newcomer until it has its turn
	running                     // held by the one whose turn it is, and by its daemons
)

// started is held by the one with that ID once the switch has worked for it.
func started(id string) lockfile.Key { return lockfile.Key(digest.Of(id)) | 1<<32 }

func checkStarted(id string) error {
	locks, err := lockfile.OpenToRead(lockPath)
	if err == nil {
		defer func() { _ = locks.Close() }()
	}
	if err != nil || !isHeld(locks, started(id)) {
		return errors.New("the switch has not started yet: look in its log")
	}
	return nil
}

// isHeld reports whether another process has a lock.
func isHeld(locks lockfile.File, k lockfile.Key) bool {
	_, held := locks.Held(k, k)
	return held
}

// askForTurn returns once any other has stopped its daemons.
func askForTurn(ctx context.Context, locks lockfile.File) error {
	if err := errors.Join(locks.Share(present), locks.Lock(ctx, asking), ctx.Err()); err != nil {
		return err
	}
	defer locks.Unlock(asking)
	return locks.Lock(ctx, running)
}

// standBy hands the turn to a newcomer, and returns when that has ended.
func standBy(ctx context.Context, locks lockfile.File) error {
	for locks.Unlock(running); isHeld(locks, asking) && ctx.Err() == nil; {
		pause.For(ctx, pollEvery)
	}
	return locks.Lock(ctx, running)
}

const pollEvery = 20 * time.Millisecond
