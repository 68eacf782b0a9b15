package config

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// entryWith returns a sluice entry with more keys of its own, and more in its sluice-ovs delegate.
func entryWith(t *testing.T, own, delegate string) cni.Object {
	t.Helper()
	join := func(a, b string) string { return strings.TrimSuffix(a+", "+b, ", ") }
	o, err := cni.ParseObject(fmt.Appendf(nil, "{%s}", join(`"delegates": [{`+join(`"type": "sluice-ovs"`, delegate)+`}, {"type": "portmap"}]`, own)))
	if err != nil {
		t.Fatal(err)
	}
	return o
}

func TestCorrectGivesWhatWasMeant(t *testing.T) {
	const tenants = `[{"id": 10, "namespaces": ["shop"]}]`
	plain := func(o cni.Object) (value any) {
		if err := json.Unmarshal(o.JSON(), &value); err != nil {
			t.Fatal(err)
		}
		return value
	}
	for _, tc := range []struct{ own, delegate, wantOwn, wantDelegate string }{
		{`"worker": 3`, ``, `"workers": 3`, ``},
		{`"queue_timeout": "2m", "MaxStarting": 2, "Pace": "off"`, ``, `"queueTimeout": "2m", "maxStarting": 2, "pace": "off"`, ``},
		{`"criticalNamespace": "Kube-System, ops"`, ``, `"criticalNamespaces": ["kube-system", "ops"]`, ``},
		{`"maxclass": {"Trial-*, a": "besteffort", "a": "burstable"}`, ``, `"maxClass": {"trial-*": "besteffort", "a": "besteffort"}`, ``},
		{`"tenants": ` + tenants, ``, ``, `"tenants": ` + tenants},
		{`"tenant": ` + tenants + `, "mtu": 1400`, `"mtu": 1400`, ``, `"tenants": ` + tenants + `, "mtu": 1400`},
		{``, `"workers": 3, "logFile": "/a"`, `"workers": 3`, `"logFile": "/a"`},
		{`"place": "x", "workDir": "/a", "_workers": 1, "logLevel": 2`, ``, `"place": "x", "workDir": "/a", "_workers": 1, "logLevel": 2`, ``},
	} {
		got, warnings, err := Correct(entryWith(t, tc.own, tc.delegate))
		if diff := cmp.Diff(plain(entryWith(t, tc.wantOwn, tc.wantDelegate)), plain(got)); err != nil || diff != "" || len(warnings) == 0 {
			t.Errorf("%+v: %v, with the warnings %q; -want +got:\n%s", tc, err, warnings, diff)
		}
	}
	known := `"name": "n", "cniVersion": "1.0.0", "capabilities": {}, "runtimeConfig": {}, "ipam": {}, "pace": "off", "maxStarting": 2`
	if _, warnings, err := Correct(entryWith(t, known, "")); err != nil || len(warnings) > 0 {
		t.Errorf("known keys: %v, %q", err, warnings)
	}
}

func TestCorrectRefusesWhatIsAmbiguous(t *testing.T) {
	for _, tc := range []struct{ own, delegate, name string }{
		{`"workers": 3, "worker": 4`, ``, `"worker"`},
		{`"delegteTimeout": "1s"`, ``, `"delegteTimeout"`}, // one letter from deleteTimeout too
		{`"logMaxSize": 100`, ``, `"logMaxSize"`},
		{`"capabilitiez": {"ips": true}`, ``, `"capabilitiez"`},
		{`"criticalNamespaces": ["kube_system"]`, ``, `"kube_system"`},
		{`"maxClass": {"trial.*": "besteffort"}`, ``, `"trial.*"`},
		{`"tenants": [1]`, `"tenants": [2]`, `"tenants"`},
		{`"ovs": {"tenants": [1]}`, ``, `"ovs.tenants"`},
		{`"bridge": "br1"`, ``, `"bridge"`},
		{`"namespaces": ["shop"]`, ``, `"namespaces"`},
		{`"delegates": [{"type": "bridge"}], "tenants": [1]`, ``, `"tenants"`},
		{`"delegates": [{"type": "sluice-ovs"}, {"type": "portmap", "tenants": [1]}]`, ``, `"delegates[1].tenants"`},
	} {
		if _, _, err := Correct(entryWith(t, tc.own, tc.delegate)); err == nil || !strings.Contains(err.Error(), tc.name) {
			t.Errorf("%+v: %v", tc, err)
		}
	}
}

func TestForDelKeepsAllThatCanBeRead(t *testing.T) {
	for own, want := range map[string]string{
		`"workers": 0, "queueTimeout": 1, "maxClass": [], "capabilities": 1, "runDir": "a", "criticalNamespaces": ["["]`:        "sluice-ovs portmap",
		`"delegates": [{"type": "a", "capabilities": 1}, {"typ": "b"}, 3, {"type": "../c"}, {"type": "sluice"}, {"type": "d"}]`: "a d",
		`"delegates": null, "Delegate": {"type": "a"}`: "a",
	} {
		c, err := ForDel(entryWith(t, own+`, "deleteTimeout": "7s"`, ""))
		var types []string
		for _, d := range c.Delegates {
			types = append(types, d.Type)
		}
		if got := strings.Join(types, " "); err != nil || got != want || c.DeleteTimeout != 7*time.Second || c.RunDir != DefaultRunDir {
			t.Errorf("%s: %v, with the delegates %q in %+v", own, err, got, c)
		}
	}
	if _, err := ForDel(entryWith(t, `"delegates": [{}]`, "")); err == nil {
		t.Error("with no delegate to run, a DEL would pass for done")
	}
}
