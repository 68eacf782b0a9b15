package clusterstatus

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"

	"github.com/spf13/pflag"

	"github.com/sluice-cni/sluice/pkg/internal/kube"
)

func agentOn(node, status string) string {
	return fmt.Sprintf(`{"metadata": {"name": %q}, "spec": {"nodeName": %[1]q}, "status": %s}`, node, status)
}

// No agent can be asked through this API server, so no node may count as healthy.
func TestANodeThatCannotBeAskedIsNotHealthy(t *testing.T) {
	const running = `{"phase": "Running"}`
	agents := agentOn("down", running) + "," + agentOn("refusing", running) + "," + agentOn("crashing", `{"phase": "Running", "containerStatuses": [
		{"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"reason": "Error", "message": "started\nno port is free\n"}}}]}`)
	lists := map[string]string{
		"daemonsets": `{"status": {"desiredNumberScheduled": 4}}`,
		"pods":       agents,
		"nodes": `{"metadata": {"name": "crashing"}}, {"metadata": {"name": "empty"}}, {"metadata": {"name": "refusing"}},
			{"metadata": {"name": "down"}, "status": {"conditions": [{"type": "Ready", "status": "Unknown"}]}}`,
	}
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		items, known := lists[path.Base(r.URL.Path)]
		if !known {
			http.Error(w, "no exec here", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprintf(w, `{"items": [%s]}`, items)
	}))
	defer server.Close()
	flags := pflag.NewFlagSet("", pflag.PanicOnError)
	user := kube.NewUser(flags)
	_ = flags.Parse([]string{"--kubeconfig", os.DevNull, "--server", server.URL})
	session, err := user.Connect()
	if err != nil {
		t.Fatal(err)
	}
	c, err := Take(t.Context(), session)
	if err != nil || c.Healthy || len(c.Nodes) != 4 {
		t.Fatalf("got %+v, %v", c, err)
	}
	for i, want := range []Node{
		{State: Unhealthy, Cause: "(no port is free)"}, {State: Unknown, Cause: "stopped reporting"}, {State: Unknown, Cause: "it has no agent"}, {State: Unknown, Cause: "no exec here"},
	} {
		if got := c.Nodes[i]; got.State != want.State || !strings.Contains(got.Cause, want.Cause) {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
}
