package pods

import (
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"
	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/sluice-cni/sluice/pkg/internal/meta/podfacts"
	"github.com/sluice-cni/sluice/pkg/internal/timinglog/timeline"
)

func parse(t *testing.T, text string) *corev1.Pod {
	t.Helper()
	var p corev1.Pod
	if err := yaml.UnmarshalStrict([]byte(text), &p); err != nil {
		t.Fatal(err)
	}
	return &p
}

func second(n int64) time.Time { return time.Unix(n, 0) }

func TestFacts(t *testing.T) {
	const (
		liveness = `livenessProbe: {initialDelaySeconds: 20, periodSeconds: 5, failureThreshold: 3}`
		running  = `state: {running: {startedAt: "1970-01-01T00:00:42Z"}}`
	)
	for name, tc := range map[string]struct {
		pod  string
		want podfacts.Facts
	}{
		"no probe": {`spec: {containers: [{name: web}]}`, podfacts.Facts{First: "web", Last: "web"}},
		"only a liveness probe, which does not say when it is ready": {
			`spec: {containers: [{name: web, ` + liveness + `}]}`, podfacts.Facts{First: "web", Last: "web", Probed: true, KillAfter: 35 * time.Second}},
		"a startup probe comes before liveness": {
			`{spec: {containers: [{name: web, startupProbe: {periodSeconds: 10, failureThreshold: 30}, ` + liveness + `}]},
			  status: {containerStatuses: [{name: web, started: true, ` + running + `}]}}`,
			podfacts.Facts{First: "web", Last: "web", Probed: true, SaysReady: true, KillAfter: 300 * time.Second, ReadyFrom: 42}},
		"ready, but for its sidecar": {
			`{spec: {initContainers: [{name: setup}, {name: proxy, restartPolicy: Always, readinessProbe: {}}], containers: [{name: web, readinessProbe: {}}]},
			  status: {containerStatuses: [{name: web, ready: true, ` + running + `}], initContainerStatuses: [{name: proxy, started: true, ` + running + `}]}}`,
			podfacts.Facts{First: "web", Last: "web", Inits: []string{"setup"}, Probed: true, SaysReady: true}},
		"a critical job": {`spec: {priorityClassName: system-cluster-critical, restartPolicy: Never}`, podfacts.Facts{Critical: true, RunsOnce: true}},
		"annotated":      {`metadata: {annotations: {sluice-cni.github.io/pace: "off"}}`, podfacts.Facts{PaceOff: true}},
		"deleted":        {`metadata: {deletionTimestamp: "1970-01-01T00:00:42Z"}`, podfacts.Facts{Deleted: true}},
		"a static pod whose mirror is deleted": {
			`metadata: {uid: a, deletionTimestamp: "1970-01-01T00:00:42Z", annotations: {kubernetes.io/config.mirror: b}}`, podfacts.Facts{}},
	} {
		tc.want.Known = true
		if diff := cmp.Diff(tc.want, factsOf(parse(t, untab(tc.pod)))); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func untab(text string) string { return strings.ReplaceAll(text, "\t", " ") }

func TestAttempts(t *testing.T) {
	const killed = `{terminated: {exitCode: 137, reason: OOMKilled, startedAt: "1970-01-01T00:00:10Z", finishedAt: "1970-01-01T00:00:20Z"}}`
	attempt := func(number int) []timeline.Attempt {
		return []timeline.Attempt{{Container: "web", Number: number, From: second(10), To: second(20), ExitCode: 137, Reason: "OOMKilled"}}
	}
	for name, tc := range map[string]struct {
		policy, status string
		want           []timeline.Attempt
	}{
		"just ended":            {"Always", `state: ` + killed, attempt(1)},
		"in back-off":           {"Always", `restartCount: 2, state: {waiting: {}}, lastState: ` + killed, attempt(3)},
		"running again":         {"Always", `restartCount: 3, state: {running: {}}, lastState: ` + killed, attempt(3)},
		"never to be restarted": {"Never", `state: ` + killed, nil},
		"a job that is done":    {"OnFailure", `state: {terminated: {exitCode: 0, finishedAt: "1970-01-01T00:00:20Z"}}`, nil},
	} {
		got := Attempts(parse(t, `{spec: {restartPolicy: `+tc.policy+`, containers: [{name: web}]}, status: {containerStatuses: [{name: web, `+tc.status+`}]}}`))
		if diff := cmp.Diff(tc.want, got); diff != "" {
			t.Errorf("%s (-want +got):\n%s", name, diff)
		}
	}
}

func TestFactsOutliveTheirPodBriefly(t *testing.T) {
	folder := podfacts.Folder(t.TempDir())
	if err := folder.Write("of-an-earlier-agent", podfacts.Facts{Known: true}); err != nil {
		t.Fatal(err)
	}
	w, p := New(nil, "a", folder, slog.New(slog.DiscardHandler)), parse(t, `metadata: {namespace: shop, name: web, uid: 9be2}`)
	w.see(p)
	if w.prune(); !folder.Read("9be2").Known || folder.Read("of-an-earlier-agent").Known || w.UID("shop", "web") != "9be2" {
		t.Error("the facts are not those of the node's pods")
	}
	w.forget(p) // as after a forced deletion
	if w.prune(); !folder.Read("9be2").Deleted {
		t.Error("a call that is held would not learn of the deletion")
	}
	w.pods["9be2"].gone = time.Now().Add(-2 * keepDeleted)
	if w.prune(); folder.Read("9be2").Known {
		t.Error("the facts were kept")
	}
}
