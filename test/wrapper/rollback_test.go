package wrapper_test

import (
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
)

func containsAll(text string, words ...string) bool {
	for _, word := range words {
		if !strings.Contains(text, word) {
			return false
		}
	}
	return true
}

func TestAFailedAddDeletesWhatItBegan(t *testing.T) {
	t.Parallel()
	undone := []string{"ADD pod a", "ADD pod b", "DEL pod b", "DEL pod a"}
	second := func(act script.Act) object { return puppet("b", acts{"ADD": act}) }
	for name, tc := range map[string]struct {
		second, keys object
		code         uint
		word         string
		runs         []string
	}{
		"an error":      {second(fails(42, "no luck")), nil, 42, "no luck", undone},
		"a kill":        {second(script.Act{KillSelf: 1}), nil, 999, "signal 9", undone},
		"a bad result":  {second(script.Act{Stdout: "done!"}), nil, 999, "done!", undone},
		"out of time":   {second(hold), object{"delegateTimeout": "4s"}, 11, "delegateTimeout", undone},
		"not installed": {object{"type": "absent"}, nil, 999, "not installed", []string{"ADD pod a", "DEL pod a"}},
		"a failed undo": {puppet("b", acts{"ADD": fails(42, "no luck"), "DEL": fails(5, "worse luck")}), nil, 42, "worse luck", undone},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			n.start("ADD", n.sandbox("pod"), wrap(tc.keys, puppet("a", nil), tc.second, puppet("c", nil))).failsWith(tc.code, tc.word)
			n.wantRuns(tc.runs...)
			if records := n.Records(); len(records) != 1 || records[0].RollbackMs == 0 || len(records[0].Delegates) != 2 {
				t.Errorf("the records are %+v; want one, with two delegates and a rollback", records)
			}
		})
	}
}

func TestRollbackPassesTheResultSoFarWhereDelTakesOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.sandbox("pod")
	for version, want := range map[string]bool{"0.3.1": false, "0.4.0": true} {
		n.forget()
		n.start("ADD", s, wrap(object{"cniVersion": version}, puppet("a", nil), puppet("b", acts{"ADD": fails(42, "no")}))).failsWith(42)
		if del := n.begun()[3]; containsAll(string(del.Config), "prevResult", `{"name":"a"}`) != want {
			t.Errorf("at %s the rollback sent %s", version, del.Config)
		}
	}
}

func TestRollbackKeepsTheSandboxLocked(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.sandbox("pod")
	failing := n.start("ADD", s, wrap(nil, puppet("a", acts{"ADD": fails(42, "no"), "DEL": hold})))
	n.await(script.Begin, "DEL", s.id)
	retry := n.start("ADD", s, wrap(nil, puppet("a", nil))).blocks(aLock)
	n.releaseAll()
	failing.failsWith(42)
	retry.succeeds()
}

func TestDelTriesEveryDelegateAndReturnsTheFirstError(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	config := wrap(nil, puppet("a", nil), puppet("b", acts{"DEL": fails(5, "second")}), object{"type": "absent"}, puppet("d", acts{"DEL": fails(42, "first")}))
	n.start("DEL", n.sandbox("pod"), config).failsWith(42, "first")
	n.wantRuns("DEL pod d", "DEL pod b", "DEL pod a")
}
