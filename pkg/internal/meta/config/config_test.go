package config

import (
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	"github.com/google/go-cmp/cmp/cmpopts"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
)

const everyKey = `{"type":"sluice","delegates":[{"type":"a","capabilities":{"ips":true}}],"capabilities":{"ips":true},"workers":2,
"pace":"off","maxStarting":3,"queueTimeout":"1s","delegateTimeout":"2s","deleteTimeout":"3s","runDir":"/a/","logFile":"/b","logMaxBytes":2048,"logMaxFiles":5,
"criticalNamespaces":[],"maxClass":{"trial-*":"BestEffort"},"runtimeConfig":{"cgroupPath":"/kubepods/pod1"}}`

func TestParse(t *testing.T) {
	ips := map[string]bool{"ips": true}
	for entry, want := range map[string]Config{
		`{"delegates":[{"type":"a"}],"workers":null,"unknown":1}`: {
			Delegates: []Delegate{{Type: "a"}}, Workers: DefaultWorkers(), AutoWorkers: true, Pace: true,
			StartTimeout: 2 * time.Minute, QueueTimeout: time.Minute, DelegateTimeout: 90 * time.Second, DeleteTimeout: 30 * time.Second,
			RunDir: "/run/sluice", LogFile: "/var/log/sluice/timing.jsonl", LogMaxBytes: 10 << 20, LogMaxFiles: 3,
			CriticalNamespaces: cni.Globs{"kube-system"},
		},
		everyKey: {
			Delegates: []Delegate{{Type: "a", Capabilities: ips}}, Capabilities: ips, Workers: 2, MaxStarting: 3,
			StartTimeout: 2 * time.Minute, QueueTimeout: time.Second, DelegateTimeout: 2 * time.Second, DeleteTimeout: 3 * time.Second,
			RunDir: "/a", LogFile: "/b", LogMaxBytes: 2048, LogMaxFiles: 5, MaxClass: map[string]qos.Class{"trial-*": qos.BestEffort},
		},
	} {
		got, err := Parse([]byte(entry))
		if diff := cmp.Diff(&want, got, cmpopts.EquateEmpty(), cmpopts.IgnoreUnexported(want), cmpopts.IgnoreFields(Delegate{}, "JSON", "Keys")); diff != "" {
			t.Errorf("%s: %v (-want +got):\n%s", entry, err, diff)
		}
	}
}

// An entry is refused with error 6 or 7, or else is safe to run with.
func FuzzParse(f *testing.F) {
	f.Add([]byte(everyKey), "trial-a")
	f.Add([]byte(`{"delegates":[{"TYPE":"sluice"}],"criticalNamespaces":["[a"],"workers":1e3}`), "")
	f.Fuzz(func(t *testing.T, entry []byte, namespace string) {
		c, err := Parse(entry)
		if err != nil {
			if e := cni.AsError(err); e.Code != 6 && (e.Code != 7 || !strings.HasPrefix(e.Error(), `config key "`)) {
				t.Fatalf("error %d: %v", e.Code, e)
			}
			return
		}
		if len(c.Delegates) == 0 || c.Workers < 1 || c.Workers > MaxWorkers || min(c.QueueTimeout, c.DelegateTimeout, c.DeleteTimeout) <= 0 ||
			!filepath.IsAbs(c.RunDir) || !filepath.IsAbs(c.LogFile) || c.LogMaxFiles < 1 {
			t.Fatalf("accepted %+v", c)
		}
		for _, d := range c.Delegates {
			if d.Type == "" || d.Type == Type || strings.Contains(d.Type, "/") {
				t.Fatalf("accepted the type %q", d.Type)
			}
		}
		for pattern, highest := range c.MaxClass {
			if class := c.Class(namespace, c.CgroupPath(), true); (cni.Globs{pattern}).Match(namespace) && class > highest {
				t.Fatalf("%q is %v despite %q", namespace, class, pattern)
			}
		}
	})
}
