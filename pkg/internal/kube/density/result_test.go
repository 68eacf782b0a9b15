package density

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"golang.org/x/text/encoding/unicode"

	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

// result is of a test of three pods, which were Running at those times and Ready a second later.
func result(runningMs ...float64) *Result {
	pods := map[string]*Pod{}
	for i, ms := range runningMs {
		name := strings.Repeat("p", i+1)
		pods[name] = &Pod{Name: name, RunningMs: ms, ReadyMs: ms + 1000}
	}
	r := newResult(Plan{Node: "a", Pods: 3, Image: "pause"}, time.Now(), pods)
	r.Timeline = timeline.Sum(nil, nil, timeline.DefaultSlow)
	return r
}

func TestATestIsComparedWithAnEarlierFile(t *testing.T) {
	saved, err := json.Marshal(result(8000, 4000, 6000))
	if err != nil {
		t.Fatal(err)
	}
	fromPowerShell, _ := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(saved)
	for text, wantErr := range map[string]string{
		string(saved): "", "\ufeff" + string(saved) + "\r\n": "", string(fromPowerShell): "",
		"": "is not what", string(saved[:40]): "is not what", `{"v": 1, "verdict": "slow", "pods": []}`: "no plan", `{"v": 2, "plan": 1}`: "newer release",
	} {
		path := filepath.Join(t.TempDir(), "before.json")
		if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
			t.Fatal(err)
		}
		earlier, err := ReadEarlier(path)
		if err != nil || wantErr != "" {
			if err == nil || wantErr == "" || !strings.Contains(err.Error(), wantErr) {
				t.Errorf("%.20q: got the error %v, want %q", text, err, wantErr)
			}
			continue
		}
		now := result(3000, 2000) // its last pod never ran
		now.CompareWith(earlier)
		want := [][]string{{"first pod Running", "2.00 s", "4.00 s", "0.50"}, {"half Running", "3.00 s", "6.00 s", "0.50"}, {"all Running", "-", "8.00 s", "-"}}
		if diff := cmp.Diff(want, now.Tables()[0].Rows[:3]); diff != "" || len(now.Timeline.Warnings) > 0 {
			t.Errorf("%v (-want +got):\n%s", now.Timeline.Warnings, diff)
		}
		now.Plan.Pods++
		if now.CompareWith(earlier); len(now.Timeline.Warnings) != 1 {
			t.Error("there is no warning that the tests differ")
		}
	}
}
