package state

import (
	"context"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

func reservations(t *testing.T, dir string) *Reservations {
	r := OpenReservations(dir, "br0")
	t.Cleanup(r.Close)
	return r
}

func awaitBatch(ctx context.Context, r *Reservations, gap, limit time.Duration) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		r.AwaitBatch(ctx, Batch{Gap: gap, Limit: limit, Check: func() bool { return true }})
		close(done)
	}()
	return done
}

func wantDone(t *testing.T, who string, done <-chan struct{}) {
	t.Helper()
	select {
	case <-done:
	case <-time.After(time.Minute):
		t.Fatalf("%s is still waiting", who)
	}
}

func TestABurstIsSeveralOtherADDs(t *testing.T) {
	dir := t.TempDir()
	own := reservations(t, dir)
	if _, err := own.TrySlot(9); err != nil {
		t.Fatal(err)
	}
	for others := range burstOfADDs + 1 {
		if got := own.InBurst(); got != (others == burstOfADDs) {
			t.Errorf("beside %d others InBurst is %v", others, got)
		}
		if _, err := reservations(t, dir).TrySlot(others * 5000); err != nil {
			t.Fatal(err)
		}
	}
}

func TestABatchEndsForAllOnceNoMoreJoin(t *testing.T) {
	dir := t.TempDir()
	var waiting []<-chan struct{}
	for range 20 {
		waiting = append(waiting, awaitBatch(t.Context(), reservations(t, dir), 20*time.Millisecond, time.Hour))
	}
	for _, done := range waiting {
		wantDone(t, "an ADD", done)
	}
}

func TestMembersWaitForTheLeaderButNotPastTheirLimit(t *testing.T) {
	dir := t.TempDir()
	frozen := reservations(t, dir)
	if err := frozen.open(); err != nil {
		t.Fatal(err)
	}
	if err := frozen.file.Lock(t.Context(), batchLock); err != nil {
		t.Fatal(err)
	}
	patient := awaitBatch(t.Context(), reservations(t, dir), time.Millisecond, time.Hour)
	for (lockfile.Futex{File: frozen.file, Offset: batchJoined}).Value() == 0 {
		time.Sleep(time.Millisecond)
	}
	if reservations(t, dir).AwaitBatch(t.Context(), Batch{Gap: time.Millisecond, Limit: 50 * time.Millisecond}) {
		t.Error("a member that gave up on its leader takes the check as passed")
	}
	ctx, cancel := context.WithTimeout(t.Context(), time.Second)
	defer cancel()
	wantDone(t, "an ADD with a deadline", awaitBatch(ctx, reservations(t, dir), time.Millisecond, time.Hour))
	select {
	case <-patient:
		t.Fatal("a member did not wait for its leader")
	default:
	}

	frozen.Close() // as when it is killed
	wantDone(t, "the next leader", awaitBatch(t.Context(), reservations(t, dir), time.Millisecond, time.Hour))
	wantDone(t, "a member whose leader died", patient)
}

func TestTheLeadersCheckCountsOnlyIfItPassesAndOnlyForItsSubject(t *testing.T) {
	for _, passes := range []bool{true, false} {
		dir := t.TempDir()
		leader := reservations(t, dir)
		verdicts := map[uint64]chan bool{10: make(chan bool, 1), 20: make(chan bool, 1)}
		letMembersJoin := func() bool {
			joined := lockfile.Futex{File: leader.file, Offset: batchJoined}
			for subject, verdict := range verdicts {
				before, member := joined.Value(), reservations(t, dir)
				go func() { verdict <- member.AwaitBatch(t.Context(), Batch{Limit: time.Minute, Subject: subject}) }()
				for joined.Value() == before {
					time.Sleep(time.Millisecond)
				}
			}
			return passes
		}
		if got := leader.AwaitBatch(t.Context(), Batch{Check: letMembersJoin, Subject: 10}); got != passes {
			t.Errorf("the leader's check gave %v, and its batch %v", passes, got)
		}
		if alike, other := <-verdicts[10], <-verdicts[20]; alike != passes || other {
			t.Errorf("the leader's check gave %v, and counted as %v for its subject and as %v for another", passes, alike, other)
		}
	}
}
