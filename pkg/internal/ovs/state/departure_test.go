package state

import (
	"testing"
	"time"
)

func TestEachDepartureIsFlushedOnce(t *testing.T) {
	add := newStore(t, 1)
	want := func(when string, flushed bool) {
		t.Helper()
		if d := add.Departures(); d.Flushed != flushed || time.Since(d.Last) > time.Hour {
			t.Errorf("%s: %+v, want a recent departure with Flushed = %t", when, d, flushed)
		}
	}
	leave := func(pod int, wantFlushes bool) (*Store, func()) {
		t.Helper()
		s := add.another(t)
		must(t, s.LockPod(t.Context(), idOf(pod)))
		flushes, unmark := s.MarkLeaving(idOf(pod), true)
		if flushes != wantFlushes {
			t.Errorf("pod %d: flushes = %t", pod, flushes)
		}
		return s, unmark
	}
	flushEarlier := func() {
		add.NoteFlush(add.Departures())
		want("after an ADD's flush", true)
	}

	_, unmark := leave(0, true)
	want("during a DEL that flushes", true)
	unmark()
	want("after it", true)

	flushEarlier()
	slow, unmark := leave(1, true)
	slow.LeaveFlush(idOf(1))
	add.NoteFlush(add.Departures())
	want("during a DEL that gave up", false)
	_, unmarkNext := leave(2, false)
	unmarkNext()
	unmark()
	want("after both", false)

	flushEarlier()
	add.NoteDeparture()
	want("after a pod that vanished", false)
	_, unmark = leave(3, true)
	want("during a later DEL", false)
	unmark()

	before := add.Departures()
	add.NoteDeparture()
	add.NoteFlush(before)
	want("after a flush that began too early", false)

	flushEarlier()
	for pod := range burstOfDELs + 1 {
		leave(10+pod, pod < burstOfDELs)
	}
	want("in a burst", false)
}
