package report

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/timing"
)

var epoch = time.Date(2026, 1, 2, 15, 0, 0, 0, time.UTC)

// added is an ADD that starts at startMs and spends its time in a lock, the queue and one delegate.
func added(pod string, startMs int, lock, queue, delegate float64) timing.Record {
	return timing.Record{
		V: 1, Time: epoch.Add(time.Duration(startMs) * time.Millisecond), Command: "ADD", PodNamespace: "shop", PodName: pod,
		LockMs: lock, QueueMs: queue, Delegates: []timing.Delegate{{Type: "bridge", Ms: delegate}}, TotalMs: lock + queue + delegate, Outcome: timing.OK,
	}
}

func paced(r timing.Record, ms float64) timing.Record {
	r.PaceMs, r.QueueMs, r.TotalMs = ms, r.QueueMs+ms, r.TotalMs+ms
	return r
}

func failed(r timing.Record, code uint, text string) timing.Record {
	r.Outcome, r.Code, r.Error = timing.Error, code, text
	return r
}

// sum shuffles the records, since their order must not matter.
func sum(records ...timing.Record) Report {
	a := New()
	for _, i := range rand.New(rand.NewPCG(1, 2)).Perm(len(records)) {
		a.Add(records[i])
	}
	return a.Report()
}

func check[T any](t *testing.T, want, got T) {
	t.Helper()
	if diff := cmp.Diff(want, got); diff != "" {
		t.Errorf("(-want +got):\n%s", diff)
	}
}

func TestPercentiles(t *testing.T) {
	var records []timing.Record
	for i := 1; i <= 200; i++ {
		records = append(records, added(fmt.Sprint(i), i, 0, float64(i), 12.4))
	}
	records[0].Delegates = append(records[0].Delegates, timing.Delegate{Type: "queue", Ms: 5})
	records[0].RollbackMs, records[0].TotalMs = 2, 23.4
	del := added("gone", 0, 9000, 0, 1)
	del.Command = "DEL"

	r := sum(append(records, del)...)
	check(t, Command{"ADD", 200, 0, []Phase{
		{Lock, "lock", 200, 0, 0, 0, 0, 0},
		{Queue, "queue", 200, 100, 180, 198, 200, 0.8898},
		{Delegate, "bridge", 200, 12.4, 12.4, 12.4, 12.4, 0.1098},
		{Delegate, "queue", 1, 5, 5, 5, 5, 0.0002},
		{Rollback, "rollback", 1, 2, 2, 2, 2, 0.0001},
		{Other, "other", 200, 0, 0, 0, 3, 0.0001},
		{Total, "total", 200, 112.4, 192.4, 210.4, 212.4, 1},
	}}, r.Commands[0])
	check(t, []int{201, 1}, []int{r.Calls, r.Commands[1].Calls})
	var slowest []string
	for _, s := range r.Slowest {
		slowest = append(slowest, s.PodName)
	}
	check(t, strings.Fields("200 199 198 197 196 195 194 193 192 191"), slowest)
}

func TestBursts(t *testing.T) {
	r := sum(
		added("long", 0, 0, 0, 9000), added("quick", 100, 0, 0, 50), failed(added("broken", 10, 0, 0, 1), 1, "x"), added("bridged", 11000, 0, 0, 5),
		added("alone", 13006, 0, 0, 5),
		failed(added("a", 60000, 0, 0, 1), 1, "x"), failed(added("b", 60001, 0, 0, 1), 1, "x"), failed(added("c", 60002, 0, 0, 1), 1, "x"),
	)
	at := func(ms int) time.Time { return epoch.Add(time.Duration(ms) * time.Millisecond) }
	check(t, []Burst{
		{at(0), at(11005), 4, 1, &Ready{"shop/quick", 150}, &Ready{"shop/bridged", 11005}},
		{at(60000), at(60003), 3, 3, nil, nil},
	}, r.Bursts)
}

func TestOnlyTheLargestBurstsAreKept(t *testing.T) {
	records := []timing.Record{added("extra", 0, 0, 0, 7)}
	for i := range 3 * 5 * maxBursts {
		records = append(records, added(fmt.Sprint(strings.Repeat("p", 40), i), i/3*10000, 0, 0, float64(1+i%3)))
	}
	r := sum(records...)
	check(t, []int{5 * maxBursts, maxBursts, 4}, []int{r.BurstCount, len(r.Bursts), r.Bursts[0].Adds})
	check(t, Pod(&records[len(records)-1]), r.Bursts[maxBursts-1].Last.Pod)
}

func TestFailuresAreGroupedByCause(t *testing.T) {
	r := sum(
		failed(added("cart", 0, 0, 0, 1), 999, `pod "shop/cart": no address in 10.1.0.0/24 for veth1a`),
		failed(added("till", 1, 0, 0, 1), 999, `pod "shop/till": no address in 10.2.0.0/23 for vethb2`),
		failed(added("a", 2, 0, 0, 1), 999, "the daemon is down"),
		failed(added("b", 3, 0, 0, 1), 11, "the daemon is down"),
	)
	var got []string
	for _, f := range r.Failures {
		got = append(got, fmt.Sprint(f.Count, " ", f.Code, " ", f.Pod))
	}
	check(t, []string{"2 999 shop/till", "1 11 shop/b", "1 999 shop/a"}, got)
}

func TestEndlessVarietyIsBounded(t *testing.T) {
	var records []timing.Record
	for i := range 3000 {
		word := strings.Map(func(r rune) rune { return r + 'a' - '0' }, fmt.Sprint(i))
		records = append(records, failed(added("p", i, 0, 0, 1), 1, word))
		records[i].Delegates[0].Type = word
	}
	r := sum(records...)
	check(t, []int{maxCauses + 1, 2000, maxSeries + 2}, []int{len(r.Failures), r.Failures[0].Count, len(r.Commands[0].Phases)})
}

func TestAdviceFollowsFromTheFigures(t *testing.T) {
	fast := added("p", 0, 0, 1, 20)
	starved, undone, del := fast, fast, failed(fast, 999, "no daemon")
	starved.TotalMs, undone.RollbackMs, undone.TotalMs, del.Command = 5000, 3000, 3021, "DEL"
	ovs := added("p", 0, 0, 0, 3000)
	ovs.Delegates[0].Type, ovs.Steps, ovs.Load = "sluice-ovs", []timing.Step{{Name: "veth", Ms: 100}, {Name: "switch", Ms: 2900}}, 1
	busy, throttled := ovs, ovs
	busy.Load, throttled.Load, throttled.CPUPressure = 12, 0.2, 95
	for _, tc := range []struct {
		odd                     timing.Record
		count                   int // of 200
		verdict, answer, advice string
	}{
		{fast, 0, "no", "99% of 200 ADDs took 21.0 ms or less", "only for the networks that go through Sluice"},
		{added("p", 0, 0, 9000, 20), 2, "no", "slowest 9.02 s", "report --cluster"},
		{added("p", 0, 0, 9000, 20), 3, "partly", "3 of 200 ADDs took a second or more", "raise workers"},
		{added("p", 0, 0, 3000, 1000), 150, "yes", "150 of 200", "75% of their time waiting for a worker"},
		{added("p", 0, 0, 100, 3000), 150, "yes", "150 of 200", "in bridge"},
		{added("p", 0, 4000, 0, 20), 10, "partly", "10 of 200", "same sandbox"},
		{paced(fast, 30_000), 190, "no", "21.0 ms or less, apart from pacing", "Pacing held 190 pods for up to 30.0 s"},
		{paced(added("p", 0, 0, 1000, 3000), 30_000), 150, "yes", "a second or more, apart from pacing", "75% of their time in bridge"},
		{starved, 10, "partly", "10 of 200", "short of CPU"},
		{ovs, 150, "yes", "150 of 200", "in sluice-ovs. Its longest step was waiting for Open vSwitch"},
		{busy, 150, "yes", "150 of 200", "short of CPU, with 12.0 threads ready to run for each CPU"},
		{throttled, 150, "yes", "150 of 200", "waiting for Open vSwitch"},
		{undone, 10, "partly", "10 of 200", "undoing failures"},
		{failed(fast, 999, "no address"), 120, "yes", "120 of 200 ADDs failed", "(120 ADDs): no address"},
		{del, 5, "no", "195 ADDs", "5 failed DELs: no daemon"},
		{del, 200, "unknown", "no ADD", "leak an address"},
	} {
		var records []timing.Record
		for i := range 200 {
			records = append(records, map[bool]timing.Record{true: tc.odd, false: fast}[i < tc.count])
		}
		if r := sum(records...); r.Verdict != tc.verdict || !strings.Contains(r.Answer, tc.answer) || !strings.Contains(r.Advice, tc.advice) {
			t.Errorf("got %q, %q, %q; want %q, %q, %q", r.Verdict, r.Answer, r.Advice, tc.verdict, tc.answer, tc.advice)
		}
	}
}

func TestTheReasonForYesHoldsForMostADDs(t *testing.T) {
	slow := added("p", 0, 0, 0, 3000)
	r := sum(slow, slow, slow, slow, failed(added("p", 0, 0, 0, 1), 1, "no luck"))
	if !strings.HasPrefix(r.Answer, "Yes: 4 of 5 ADDs took a second or more") || !strings.Contains(r.Answer, "Also, 1 of 5 ADDs failed") {
		t.Error(r.Answer)
	}
}

func TestTheNetworkIsNotClearedUnderMultus(t *testing.T) {
	a := New()
	a.Multus = true
	a.Add(added("p", 0, 0, 0, 40))
	if r := a.Report(); r.Verdict != "unknown" || !strings.Contains(r.Advice, "Multus") {
		t.Errorf("got %q, %q, %q", r.Verdict, r.Answer, r.Advice)
	}
}

func TestPacingIsAPhaseOfItsOwn(t *testing.T) {
	held, slow := paced(added("held", 0, 0, 100, 20), 9000), added("slow", 1000, 0, 0, 880)
	held.Workers, slow.Workers = 16, 40
	r := sum(held, slow)
	var phases []string
	for _, p := range r.Commands[0].Phases {
		phases = append(phases, fmt.Sprint(p.Name, " ", p.Count, " ", p.MaxMs, " ", p.Share))
	}
	check(t, []string{"lock 2 0 0", "pace 1 9000 0.9", "queue 2 100 0.01", "bridge 2 880 0.09", "other 2 0 0", "total 2 9120 1"}, phases)
	check(t, [][]string{{"shop/slow", "2026-01-02 15:00:01", "880 ms", "bridge 880 ms"}, {"shop/held", "2026-01-02 15:00:00", "120 ms", "queue 100 ms"}}, r.slowestTable().Rows)
	check(t, &Workers{Latest: 16, Min: 16, Max: 40}, r.Workers)
	check(t, "The pool had 16 workers at the latest ADD, and between 16 and 40 over all.", r.Notes()[2])
}

func TestNamesComeBackWhole(t *testing.T) {
	var packed names
	refs := map[string]nameRef{"": packed.put("")}
	for i := range 150_000 { // more stems than have an ID
		name := fmt.Sprint("shop/web-", i/2, "-", i)
		refs[name] = packed.put(name)
	}
	for name, ref := range refs {
		if got := packed.get(ref); got != name {
			t.Fatalf("got %q, want %q", got, name)
		}
	}
}
