package admission

import (
	"context"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/process"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
	"github.com/sluice-cni/sluice/pkg/internal/sys/lockfile"
)

func request(dir, command, id string) Request {
	return Request{
		Call:  &cni.Request{Command: command, ContainerID: id, Pod: cni.Pod{Namespace: "shop", Name: id}},
		Class: qos.Guaranteed, RunDir: dir, Workers: 1, Limit: time.Hour,
	}
}

func awaitCalls(t *testing.T, dir string, want ...Call) {
	t.Helper()
	for giveUp := time.Now().Add(time.Minute); ; time.Sleep(5 * time.Millisecond) {
		got, err := Calls(dir)
		diff := cmp.Diff(want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreTypes(time.Time{}), cmpopts.IgnoreFields(Call{}, "Workers"))
		if err == nil && diff == "" {
			return
		}
		if time.Now().After(giveUp) {
			t.Fatalf("Calls: %v (-want +got):\n%s", err, diff)
		}
	}
}

func TestCallsShowsWhoRunsAndWhoWaits(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "run")
	awaitCalls(t, dir)
	if _, err := os.Stat(dir); err == nil {
		t.Error("Calls made the run folder")
	}

	ctx, leave := context.WithCancel(t.Context())
	defer leave()
	long := strings.Repeat("x", 300)
	var want []Call
	for _, c := range []Call{
		{Command: cni.Add, ContainerID: "a", State: Running},
		{Command: cni.Add, ContainerID: long, State: Queued},
		{Command: cni.Del, ContainerID: "a", State: Locking},
	} {
		r := request(dir, c.Command, c.ContainerID)
		go func() {
			p, _ := Enter(ctx, r)
			<-ctx.Done()
			p.Leave()
		}()
		c.Class, c.PodNamespace, c.PodName = "guaranteed", "shop", c.ContainerID
		if c.ContainerID == long {
			c.ContainerID, c.PodName = long[:64], long[:256]
		}
		want = append(want, c)
		awaitCalls(t, dir, want...)
	}
	leave()
	awaitCalls(t, dir)
}

func TestATornNoteIsNotBelieved(t *testing.T) {
	keys, group := sandboxKeys{1, 2}, process.Group{PIDSpace: 3, Token: 4, Since: 5, Until: 6, ID: 7, Session: 8}
	old, next := encodeNote(keys, group), encodeNote(sandboxKeys{11, 12}, process.Group{PIDSpace: 3, Token: 14, Since: 15, Until: 16, ID: 17, Session: 8})
	if k, g, ok := decodeNote(old); !ok || k != keys || g != group {
		t.Fatalf("a whole note reads as %v, %v, %v", k, g, ok)
	}
	for cut := 1; cut < noteSize; cut++ {
		torn := slices.Concat(old[:cut], next[cut:])
		if _, _, ok := decodeNote(torn); ok && !slices.Equal(torn, old) {
			t.Errorf("a note torn at byte %d is believed", cut)
		}
	}
	if _, _, ok := decodeNote(encodeNote(keys, process.Group{})); ok {
		t.Error("an empty note names something to end")
	}
}

func TestLastHeldFindsTheHighestLock(t *testing.T) {
	path, r := filepath.Join(t.TempDir(), "locks"), rand.New(rand.NewPCG(1, 1))
	open := func() lockfile.File {
		f, err := lockfile.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(f.Release)
		return f
	}
	var held []lockfile.Key
	for range 20 {
		k := lockfile.Key(r.IntN(100))
		if ok, _ := open().TryLock(k); ok {
			held = append(held, k)
		}
	}
	f := open()
	for range 500 {
		low, high := lockfile.Key(r.IntN(100)), lockfile.Key(r.IntN(100))
		within := slices.DeleteFunc(slices.Clone(held), func(k lockfile.Key) bool { return k < low || k > high })
		if got, ok := lastHeld(f, low, high); ok != (len(within) > 0) || (ok && got != slices.Max(within)) {
			t.Fatalf("from %d to %d it found %d, %v among %v", low, high, got, ok, within)
		}
	}
}

func TestPoolSize(t *testing.T) {
	call := func(command string, state State, second int64, workers int) Call {
		return Call{Command: command, State: state, Since: time.Unix(second, 0), Workers: workers}
	}
	for name, tc := range map[string]struct {
		calls []Call
		want  int
	}{
		"idle":                {nil, 16},
		"only DELs":           {[]Call{call(cni.Del, Running, 1, 2)}, 16},
		"the first release":   {[]Call{call(cni.Add, Running, 1, 0)}, 16},
		"grown":               {slices.Repeat([]Call{call(cni.Add, Running, 1, 16)}, 40), 40},
		"shrunk":              {[]Call{call(cni.Add, Running, 2, 3), call(cni.Add, Running, 1, 16)}, 3},
		"the head knows best": {[]Call{call(cni.Add, Queued, 1, 2), call(cni.Add, Running, 2, 5), call(cni.Add, Queued, 3, 0)}, 2},
	} {
		if got := PoolSize(tc.calls, 16); got != tc.want {
			t.Errorf("%s: %d workers, want %d", name, got, tc.want)
		}
	}
}
