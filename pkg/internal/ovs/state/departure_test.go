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
	leave := func(pod int) (*Store, func()) {
		t.Helper()
		s := add.another(t)
		must(t, s.LockPod(t.Context(), idOf(pod)))
		return s, s.MarkLeaving(idOf(pod))
	}
	flushEarlier := func() {
		add.NoteFlush(add.Departures())
		want("after an ADD's flush", true)
	}

	_, unmark := leave(0)
	want("during a DEL that flushes", true)
	unmark()
	want("after it", true)

	flushEarlier()
	slow, unmark := leave(1)
	freed := slow.LeaveFlush()
	add.NoteFlush(add.Departures())
	want("during a DEL that gave up", false)
	freed()
	unmark()
	want("after that DEL", false)

	flushEarlier()
	add.NoteDeparture()
	want("after a pod that vanished", false)
	_, unmark = leave(3)
	want("during a later DEL", false)
	unmark()

	before := add.Departures()
	add.NoteDeparture()
	add.NoteFlush(before)
	want("after a flush that began too early", false)
}
