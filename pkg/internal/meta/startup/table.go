package startup

import (
	"cmp"
	"context"
	"encoding/json"
	"io"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/meta/cell"
	"github.com/sluice-cni/sluice/pkg/internal/meta/pace"
	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/sys/digest"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
	"github.com/sluice-cni/sluice/pkg/internal/sys/usage"
)

// tableFile is one cell of JSON. Its lock tableLock is held for each change, to the histories too.
// An ADD or a hook that asks for a turn holds one more, so that it stops counting if it is killed.
const (
	tableFile              = "startups.v1"
	tableLock lockfile.Key = 0
	maxTurns               = 1024
	maxTable               = 4 << 20
)

func askLock(uid string) lockfile.Key { return lockfile.Key(digest.Of(uid)) | 1 }

// lockLimit is all that a stopped process can cost another. It is well within the 2 s that NRI gives a plugin.
const lockLimit = 500 * time.Millisecond

// A Table is the node's pods that have had their turn lately. It is safe for concurrent use.
type Table struct {
	RunDir      string
	MaxStarting int // 0 for as many as the pod has CPUs
	Timeout     time.Duration
}

// A Pod is one that asks for a turn.
type Pod struct {
	UID, Namespace, Name string
	Cgroup               string
	Container            string // "" in its ADD
	CPUs                 string // its containers' cpuset, if they have one
}

type contents struct {
	Turns   []turn
	Waiters []waiter
	Looked  pace.Instant // when the head of the line last looked at the turns
	Held    pace.Instant // when it last had to wait
}

// A view is the table while its lock is held.
type view struct {
	contents
	Table
	file, histories lockfile.File
	now             pace.Instant
}

// update calls change and stores the result. It reports false if the table cannot be used.
func (t Table) update(change func(*view)) bool {
	v := &view{Table: t}
	var tableErr, historiesErr error
	v.file, tableErr = lockfile.Open(filepath.Join(t.RunDir, tableFile))
	defer v.file.Release()
	v.histories, historiesErr = lockfile.Open(filepath.Join(t.RunDir, historiesFile))
	defer v.histories.Release()
	ctx, cancel := context.WithTimeout(context.Background(), lockLimit)
	defer cancel()
	if tableErr != nil || historiesErr != nil || v.file.Lock(ctx, tableLock) != nil {
		return false
	}
	before := v.read()
	change(v)
	after, _ := json.Marshal(v.contents) // plain fields always encode
	if string(after) == before {
		return true
	}
	_, err := v.file.WriteAt(cell.Encode(string(after)), 0)
	return err == nil
}

// read returns the text that it read.
func (v *view) read() string {
	data, _ := io.ReadAll(io.NewSectionReader(v.file, 0, maxTable))
	text, _ := cell.Decode(data)
	_ = json.Unmarshal([]byte(text), &v.contents) // junk is an empty table
	// Anything from the future is of an earlier boot.
	v.now = pace.Now()
	v.Turns = slices.DeleteFunc(v.Turns, func(t turn) bool { return t.Seen > v.now })
	v.Waiters = slices.DeleteFunc(v.Waiters, func(w waiter) bool { return w.Since > v.now || since(w.Since, v.now) > 2*longestHold })
	if max(v.Looked, v.Held) > v.now {
		v.Looked, v.Held = 0, 0
	}
	return text
}

// look reads the cgroups that are due, and ends the turns that are over.
func (v *view) look() {
	runnable, _ := usage.Runnable()
	r := reading{now: v.now, busyShare: pace.BusyShare(usage.CPUs(), runnable), place: 1}
	if starting := v.ahead(applicant{}); len(starting) > 1 {
		r.place = min(1, float64(Pod{Cgroup: starting[0].Cgroup}.maxStarting(v.Table))/float64(len(starting)))
	}
	var kept []turn
	for _, t := range v.Turns {
		if killed := t.InADD && !v.isAsking(t.Pod); !killed && (!t.due(v.now) || !v.observe(&t, r)) {
			kept = append(kept, t)
		}
	}
	v.Turns = kept
}

// lookUnlessWatched leaves it to the head of the line, if there is one. That runs on the
// host and sees the pods' threads, which the agent in its container does not.
func (v *view) lookUnlessWatched() {
	if since(v.Looked, v.now) > quietWindow {
		v.look()
	}
}

// isAsking reports whether the process that asked for a pod's turn still runs.
func (v *view) isAsking(uid string) bool {
	_, running := v.file.Held(askLock(uid), askLock(uid))
	return running
}

// observe adds the pod's own part to a reading of the node.
func (v *view) observe(t *turn, r reading) (over bool) {
	var ok bool
	if r.cpu, ok = usage.CgroupCPU(t.Cgroup); !ok {
		return true
	}
	r.facts = podfacts.Node.Read(t.Pod)
	r.wantsCPU = func() bool { return usage.WantsCPU(t.Cgroup) }
	r.hasContainer = func() bool { return len(usage.Children(t.Cgroup)) > 1 }
	v.learn(t.Workload, func(h *history) { over = t.observe(r, h, v.Timeout) })
	return over
}

func (v *view) learn(workload uint64, change func(*history)) {
	h := readHistory(v.histories, workload)
	before := h
	if change(&h); h != before {
		writeHistory(v.histories, workload, h)
	}
}

// An applicant is a pod with what is known of it.
type applicant struct {
	Pod
	facts    podfacts.Facts
	workload uint64
	history  history
}

func (v *view) applicant(p Pod) applicant {
	a := applicant{Pod: p, facts: podfacts.Node.Read(p.UID)}
	a.workload = workloadOf(p.Namespace, p.Name, cmp.Or(p.Container, a.facts.First))
	a.history = readHistory(v.histories, a.workload)
	return a
}

// light reports whether it need not wait. An ADD need not either if its container will be long in coming.
func (a applicant) light() bool { return a.history.light() || a.history.late && a.Container == "" }

// turnOf returns a pod's turn, or nil.
func (v *view) turnOf(uid string) *turn {
	if i := slices.IndexFunc(v.Turns, func(t turn) bool { return t.Pod == uid }); i >= 0 {
		return &v.Turns[i]
	}
	return nil
}

// ahead returns the turns that the applicant would wait for.
func (v *view) ahead(a applicant) []turn {
	return slices.DeleteFunc(slices.Clone(v.Turns), func(t turn) bool { return t.Pod == a.UID || !t.holds(a.workload, v.now) })
}

// admit begins the applicant's turn, in place of any earlier one.
func (v *view) admit(a applicant, extra bool) {
	v.endWait(a.UID)
	if old := v.turnOf(a.UID); old != nil && old.Workload == a.workload && a.facts.SaysReady {
		v.learn(old.Workload, func(h *history) { h.neverReady(old) }) // it is being restarted
	}
	v.end(a.UID)
	cpu, ok := usage.CgroupCPU(a.Cgroup)
	if !ok || len(v.Turns) >= maxTurns {
		return
	}
	launch := containerLaunch
	if a.Container == "" {
		launch = sandboxLaunch
	}
	v.Turns = append(v.Turns, turn{
		Pod: a.UID, Cgroup: a.Cgroup, Workload: a.workload, Container: a.Container,
		InADD: a.Container == "", Light: a.light(), Extra: extra,
		Began: v.now, BeganUnix: time.Now().Unix(), LaunchEnd: v.now + pace.Instant(launch), CPUBefore: cpu, Seen: v.now, LastBusy: v.now,
	})
}

func (v *view) end(uid string) {
	v.Turns = slices.DeleteFunc(v.Turns, func(t turn) bool { return t.Pod == uid })
}

// Admit begins a pod's turn at once.
func (t Table) Admit(p Pod) { t.update(func(v *view) { v.admit(v.applicant(p), false) }) }

// End ends a pod's turn, and its wait for one.
func (t Table) End(uid string) {
	t.update(func(v *view) {
		v.end(uid)
		v.endWait(uid)
	})
}

// Deleted ends the turn of a pod whose sandbox has gone before it had a container. A later turn
// stays, since the kubelet repeats the DEL of an old sandbox when it collects its garbage.
func (t Table) Deleted(uid string) {
	if _, err := os.Lstat(filepath.Join(t.RunDir, tableFile)); err != nil {
		return
	}
	t.update(func(v *view) {
		if own := v.turnOf(uid); own != nil && own.Container == "" {
			v.end(uid)
		}
	})
}

// Ask must come before an ADD or a hook waits for its pod's turn. A hook's place in the line, and an
// ADD's turn until [Table.Added], last only as long as the File is open.
func (t Table) Ask(uid string) lockfile.File {
	f, err := lockfile.Open(filepath.Join(t.RunDir, tableFile))
	if err == nil {
		_ = f.Share(askLock(uid)) // without it the pod does not count
	}
	return f
}

// Added has a pod's turn go on after its ADD has succeeded.
func (t Table) Added(uid string) {
	t.update(func(v *view) {
		if own := v.turnOf(uid); own != nil && own.InADD {
			own.InADD, own.LaunchEnd = false, v.now+pace.Instant(sandboxLaunch)
		}
	})
}

// Look brings the table up to date, so that a start-up's end is noted even when nobody waits.
// It reports whether any turn is still going on.
func (t Table) Look() (more bool) {
	t.update(func(v *view) {
		v.lookUnlessWatched()
		more = len(v.Turns) > 0
	})
	return more
}
