package kube

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

func TestWithdrawn(t *testing.T) {
	const selects = `"spec": {"template": {"spec": {"nodeSelector": {"pool": %q}}}}`
	for _, c := range []struct {
		name            string
		status          int
		daemonSet       string
		want, wantError bool
	}{
		{name: "upgraded", status: http.StatusOK, daemonSet: fmt.Sprintf(selects, "a")},
		{name: "moved to other nodes", status: http.StatusOK, daemonSet: fmt.Sprintf(selects, "b"), want: true},
		{name: "being deleted", status: http.StatusOK, daemonSet: `"metadata": {"deletionTimestamp": "2026-01-02T15:04:05Z"}`, want: true},
		{name: "deleted", status: http.StatusNotFound, want: true},
		{name: "account deleted", status: http.StatusUnauthorized, wantError: true},
		{name: "role deleted", status: http.StatusForbidden, wantError: true},
		{name: "server in trouble", status: http.StatusInternalServerError, wantError: true},
	} {
		t.Run(c.name, func(t *testing.T) {
			mux := http.NewServeMux()
			mux.HandleFunc("/apis/apps/v1/namespaces/ns/daemonsets/ds", func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				w.WriteHeader(c.status)
				_, _ = fmt.Fprintf(w, "{%s}", c.daemonSet)
			})
			mux.HandleFunc("/api/v1/nodes/n1", func(w http.ResponseWriter, _ *http.Request) {
				w.Header().Set("Content-Type", "application/json")
				_, _ = fmt.Fprint(w, `{"metadata": {"labels": {"pool": "a"}}}`)
			})
			server := httptest.NewServer(mux)
			defer server.Close()
			client, err := New(&rest.Config{Host: server.URL})
			if err != nil {
				t.Fatal(err)
			}
			if got, err := client.DaemonSet("ns/ds").Withdrawn(t.Context(), "n1"); got != c.want || (err != nil) != c.wantError || IsRefusal(err) != (c.wantError && c.status < 500) {
				t.Errorf("Withdrawn = %v, %v; want %v, error %v", got, err, c.want, c.wantError)
			}
		})
	}
}

func TestConnectOutsideAPod(t *testing.T) {
	t.Setenv("KUBERNETES_SERVICE_HOST", "")
	if _, err := Connect(""); err == nil || !strings.Contains(err.Error(), "--kubeconfig") {
		t.Errorf("got %v, want advice to pass --kubeconfig", err)
	}
}
