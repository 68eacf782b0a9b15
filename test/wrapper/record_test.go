package wrapper_test

import (
	"bytes"
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"
	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/timing"
)

func TestEachCallLeavesOneRecord(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.setMemory(90_000)
	n.setRunnable(9999)
	s, start := n.sandbox("web-0"), time.Now().Truncate(time.Microsecond)
	good, no := wrap(nil, puppet("a", nil), puppet("b", nil)), fails(42, "no luck")
	bad := wrap(nil, puppet("a", acts{"ADD": no, "CHECK": no, "DEL": no, "GC": no, "STATUS": no}))
	host := strings.TrimSpace(n.Must("uname", "-n"))
	var want []timing.Record
	for _, command := range []string{"ADD", "CHECK", "DEL", "GC", "STATUS"} {
		r, s := timing.Record{V: 1, Command: command, Network: "pods", IfName: "eth0", Node: host}, s
		if command == "GC" || command == "STATUS" {
			r.IfName, s = "", sandbox{env: []string{"CNI_IFNAME=", "CNI_ARGS="}}
		} else {
			r.ContainerID, r.PodNamespace, r.PodName, r.PodUID, r.Class = "web-0", "shop", "web-0", "uid", "burstable"
		}
		n.start(command, s, good).succeeds()
		n.start(command, s, bad).failsWith(42)
		n.start(command, s, with(good, object{"delegates": nil})).failsWith(7)
		ok, failed, refused := r, r, r
		ok.Outcome, ok.Delegates = timing.OK, []timing.Delegate{{Type: "puppet"}, {Type: "puppet"}}
		failed.Outcome, failed.Code, failed.Delegates = timing.Error, 42, []timing.Delegate{{Type: "puppet"}}
		if r.Class != "" {
			ok.Workers, failed.Workers = usualWorkers, usualWorkers
		}
		refused.Outcome, refused.Code, refused.Delegates = timing.Error, 7, []timing.Delegate{}
		if command != "STATUS" {
			want = append(want, ok, failed, refused)
		}
	}
	n.start("VERSION", s, good).succeeds()

	got := n.Records()
	if diff := cmp.Diff(want, got, cmpopts.IgnoreTypes(time.Time{}, 0.0), cmpopts.IgnoreFields(timing.Record{}, "Error")); diff != "" {
		t.Errorf("the records (-want +got):\n%s", diff)
	}
	for _, r := range got {
		wantPartsWithinTotal(t, r)
		if overloaded := r.Load > 9; overloaded != (r.Command == "ADD") {
			t.Errorf("with 9999 threads runnable, the load is %v in the record of %s", r.Load, r.Command)
		}
		if r.Time.Before(start) || r.Time.After(time.Now()) || (r.Error == "") != (r.Outcome == timing.OK) {
			t.Errorf("the time or the error is wrong in %+v", r)
		}
	}
}

func wantPartsWithinTotal(t *testing.T, r timing.Record) {
	t.Helper()
	parts := r.LockMs + r.QueueMs + r.RollbackMs
	for _, d := range r.Delegates {
		parts += d.Ms
	}
	if parts > r.TotalMs {
		t.Errorf("the parts add up to %v ms in %+v", parts, r)
	}
}

func TestARecordSaysWhereTheTimeWent(t *testing.T) {
	t.Parallel()
	const pause = 300
	n := newNode(t)
	keys := object{"workers": 1}
	busy, config := n.occupy("ADD", 1, keys), wrap(keys, puppet("a", nil))
	queued := n.start("ADD", n.sandbox("queued"), config).blocks(aWorker)
	locked := n.start("CHECK", crowd("busyADD", 0), config).blocks(aLock)
	time.Sleep(pause * time.Millisecond)
	n.releaseAll()
	allSucceed(busy[0], queued, locked)

	for _, r := range n.Records() {
		wantPartsWithinTotal(t, r)
		part := r.Delegates[0].Ms
		if r.ContainerID == "queued" {
			part = r.QueueMs
		} else if r.Command == "CHECK" {
			part = r.LockMs
		}
		if part < pause {
			t.Errorf("the wait of %d ms is missing from %+v", pause, r)
		}
	}
}

func TestNoRecordIsLostOrTornAcrossRotations(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	config := wrap(object{"workers": 64, "logMaxBytes": 2048, "logMaxFiles": 1000}, puppet("a", acts{"ADD": hold}))
	var calls []*call
	for i := range 200 {
		calls = append(calls, n.start("ADD", crowd("pod", i), config))
	}
	n.awaitRuns(64)
	n.releaseAll()
	allSucceed(calls...)

	files, _ := filepath.Glob(n.Path(logFile + "*"))
	seen, lines := map[string]bool{}, 0
	for _, file := range files {
		data, err := os.ReadFile(file)
		n.must(err)
		for line := range bytes.Lines(data) {
			var r timing.Record
			if err := json.Unmarshal(line, &r); err != nil {
				t.Errorf("%s has the line %q", file, line)
			}
			seen[r.ContainerID] = true
			lines++
		}
	}
	if len(seen) != 200 || lines != 200 || len(files) < 10 {
		t.Errorf("%d files hold %d records of %d pods; want many files and 200", len(files), lines, len(seen))
	}
}

func TestALogThatCannotBeWrittenFailsNoPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.fill("/run/full", "nr_inodes=100")
	n.must(unix.Mkfifo(n.Path("/run/pipe"), 0o600))
	s := n.sandbox("pod")
	for path, warns := range map[string]bool{
		"/run/full/log": true, "/etc/sluice-test.jsonl": true, "/run": true, "/run/pipe/log": true,
		"/run/pipe": false, "/dev/null": false, "/dev/stdout": false,
	} {
		c := n.start("ADD", s, wrap(object{"logFile": path}, puppet("a", nil)))
		if c.succeeds(); !json.Valid(c.stdout.Bytes()) || strings.Contains(c.stderr.String(), "logFile") != warns {
			t.Errorf("with the log at %s the wrapper printed %q and %q", path, &c.stdout, &c.stderr)
		}
	}
}

func TestAStoppedWriterCostsNoRecord(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	n.must(os.MkdirAll(n.Path(filepath.Dir(logFile)), 0o755))
	f, err := os.Create(n.Path(logFile))
	n.must(err)
	defer func() { _ = f.Close() }()
	n.must(unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	n.start("DEL", n.sandbox("pod"), wrap(nil, puppet("a", nil))).succeeds()
	if got := n.Records(); len(got) != 1 {
		t.Errorf("the records are %+v", got)
	}
}
