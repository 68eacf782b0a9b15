package droplog_test

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/droplog"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/sys/console"
)

// Later releases must read this.
const version1 = `{"v":1,"time":"2026-01-02T03:04:05Z","last":"2026-01-02T03:04:15Z","packets":3,"node":"a","reason":"ingress","audit":true,` +
	`"from":{"address":"10.0.0.2","namespace":"shop","pod":"web\u001b[2J","labels":{"app":"web"}},"to":{"address":"10.0.0.3","namespace":"bank","pod":"db","labels":{"app":"DB_1"}},` +
	`"protocol":"TCP","port":5432,"policies":[{"kind":"NetworkPolicy","namespace":"bank","name":"closed"}]}` + "\n"

func TestVersion1(t *testing.T) {
	r, ok := droplog.Parse([]byte(version1))
	if !ok || string(r.Line()) != version1 {
		t.Errorf("it reads back as %s", r.Line())
	}
	var text strings.Builder
	r.Write(console.New(&text))
	const want = `2026-01-02 03:04:05  audit   shop/web\x1b[2J (10.0.0.2) to bank/db (10.0.0.3), 5432/TCP: 3 packets until 03:04:15 on a
    isolated by NetworkPolicy bank/closed, and no ingress rule allowed this
`
	if text.String() != want {
		t.Errorf("got:\n%s", &text)
	}
	for _, line := range []string{version1[:80], strings.Replace(version1, `"v":1`, `"v":2`, 1), "null"} {
		if _, ok := droplog.Parse([]byte(line)); ok {
			t.Errorf("%s is taken for a record", line)
		}
	}
}

func TestRepeatsAreCountedOnce(t *testing.T) {
	start := time.Date(2026, 1, 2, 3, 4, 0, 0, time.UTC)
	recorder := droplog.Recorder{Since: start.Add(-5 * time.Second), Explain: func(model.Denial, *droplog.Record) bool { return true }}
	var got []string
	note := func(records []droplog.Record) {
		for _, r := range records {
			got = append(got, fmt.Sprint(r.Reason, " ", r.Time.Sub(start).Seconds(), "-", r.Last.Sub(start).Seconds(), ":", r.Packets))
		}
	}
	tally := func(reason string, age int, packets uint64) model.Tally {
		return model.Tally{ID: reason, Denial: model.Denial{Reason: reason}, Age: time.Duration(age) * time.Second, Packets: packets}
	}
	at := func(second int, leftOut uint64, tallies ...model.Tally) {
		note(recorder.Take(start.Add(time.Duration(second)*time.Second), tallies, leftOut))
	}
	at(0, 9, tally("logged", 20, 7), tally("new", 1, 0)) // the switch's counts lag
	at(1, 9, tally("logged", 21, 7), tally("new", 2, 1))
	at(2, 9, tally("new", 3, 5))
	at(31, 9, tally("new", 32, 6))
	at(32, 11, tally("new", 33, 8))
	at(33, 1, tally("new", 1, 4)) // the switch has restarted
	at(34, 3, tally("new", 2, 5))
	at(35, 3)
	note(recorder.Flush())
	want := []string{"new -1-1:1", "new 2-31:5", "left_out 32-32:2", "new 32-32:2", "new 32-33:4", "new 34-34:1", "left_out 34-34:2"}
	if !slices.Equal(got, want) {
		t.Errorf("got  %q\nwant %q", got, want)
	}
}

func TestSuggestionsOpenNothingThatWasNotAudited(t *testing.T) {
	audited, _ := droplog.Parse([]byte(version1))
	denied, ping, unlabelled := audited, audited, audited
	denied.Audit, denied.Port = false, 22
	ping.Protocol, ping.Port = "ICMP", 0
	unlabelled.From.Labels = nil
	policies, warnings := droplog.Suggest([]droplog.Record{audited, denied, ping, unlabelled})
	spec, _ := json.Marshal(policies[0].Spec)
	const want = `{"podSelector":{"matchLabels":{"app":"DB_1"}},"ingress":[{"ports":[{"protocol":"TCP","port":5432}],"from":[{"podSelector":{"matchLabels":{"app":"web"}},` +
		`"namespaceSelector":{"matchLabels":{"kubernetes.io/metadata.name":"shop"}}}]}],"policyTypes":["Ingress"]}`
	if len(policies) != 1 || string(spec) != want || !strings.HasPrefix(policies[0].Name, "to-db-1-") || len(warnings) != 2 {
		t.Errorf("got %s with %s, and the warnings %q", policies[0].Name, spec, warnings)
	}
}

func TestFirstAgentLogsWhatWasLeftOutBeforeItsFirstLook(t *testing.T) {
	if due := new(droplog.Recorder).Take(time.Now(), nil, 9); len(due) != 1 || due[0].Reason != droplog.LeftOut || due[0].Packets != 9 {
		t.Errorf("the records are %+v", due)
	}
}
