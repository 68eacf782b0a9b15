package ctl_test

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/pkg/node"
)

const shopTenant = `[{"id": 10, "namespaces": ["shop"]}]`

// byHand writes a config with more keys on the list, on the sluice entry and on the sluice-ovs entry.
func (h *host) byHand(list, wrapper, ovs string) {
	h.t.Helper()
	more := func(keys string) string {
		if keys != "" {
			keys += ", "
		}
		return keys
	}
	h.write("10-pods.conflist", fmt.Sprintf(`{%s"cniVersion": "1.0.0", "name": "pods", "plugins": [{%s"type": "sluice", "delegates": [
		{%s"type": "sluice-ovs", "datapath": "netdev", "subnets": ["10.128.0.0/24"]}]}]}`, more(list), more(wrapper), more(ovs)))
}

func TestStatusAndInstallFindTypos(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	h.byHand("", `"workers": 3`, `"tenants": `+shopTenant)
	h.ctl(0, "install")
	for _, c := range h.status(0).Checks {
		equal(t, "the check "+c.Name, "ok", c.State)
	}
	for _, tc := range []struct{ list, wrapper, ovs, state, words string }{
		{`"owner": "me"`, "", "", "warning", `"owner" is not known`},
		{"", `"colour": 1`, "", "warning", `"colour" is not known`},
		{"", "", `"hairpinMode": true`, "warning", `"hairpinMode" is not known`},
		{"", "", `"tenants": [{"id": 1, "namespaces": ["a"], "team": "b"}]`, "warning", `"tenants[0].team" is not known`},
		{"", "", `"tenant": ` + shopTenant, "warning", `"tenant" is read as "tenants"`},
		{"", "", `"tenants": [{"id": 1, "namespaces": ["default"]}]`, "warning", "globalNamespaces"},
		{"", `"capabilities": {"cgrouppath": true}`, "", "warning", `write "cgroupPath"`},
		{`"workers": 3`, "", "", "warning", "move it into the sluice entry"},
		{`"tenants": ` + shopTenant, "", "", "failed", `"tenants" is on the list`},
		{"", "", `"tenants": ` + shopTenant + `, "tenants": []`, "failed", `"tenants" is there twice`},
		{"", `"workers": 1, "workers": 2`, "", "failed", `"workers" is there twice`},
		{"", "", `"tenants": [{"id": 1, "namespaces": ["a b"]}]`, "failed", `"a b"`},
	} {
		h.byHand(tc.list, tc.wrapper, tc.ovs)
		if tc.state == "failed" {
			h.wantCheck("config", tc.state, tc.words)
			h.refuses([]string{"install"}, "10-pods.conflist", tc.words)
		} else {
			h.wantCheck("keys", tc.state, tc.words)
			contains(t, h.ctl(0, "install").stderr, tc.words)
		}
	}
}

func TestInstallWritesWhatWasMeant(t *testing.T) {
	h := newHost(t, node.Options{OVS: true})
	install := func(args ...string) { h.ctl(0, slices.Concat(installOVS, args)...) }
	install("--ovs-set", `tenants=[{"id": 10, "namespaces": ["shop", "shop-*"]}]`, "--set", `criticalNamespaces=["a", "b"]`, "--cluster-cidr", "10.0.0.0/8,fd00::/8")
	clean := h.read(ourConfig)
	h.ctl(0, "uninstall")
	install("--ovs-set", "tenants =\ufeff"+`[{"ID": 10, "namespace": ["Shop, shop-* "]}]`+"\r", "--set", "criticalNamespaces=A, b", "--cluster-cidr", "10.0.0.0/8, fd00::/8")
	equal(t, "the config", clean, h.read(ourConfig))

	// An earlier release, or a person, left these.
	for from, to := range map[string]string{`"tenants"`: `"Tenant"`, `"shop"`: `"SHOP"`, `"criticalNamespaces"`: `"critical_namespaces"`} {
		h.edit(ourConfig, from, to)
	}
	install()
	equal(t, "the config", clean, h.read(ourConfig))

	h.edit(ourConfig, `"tenants"`, `"tenant"`)
	h.edit(ourConfig, `"a",`, `"a_a",`)
	install("--ovs-set", "tenants=null", "--set", "criticalNamespaces=null")
	if text := h.read(ourConfig); strings.Contains(text, "tenant") || strings.Contains(text, "critical") {
		t.Errorf("a key that was taken out is still in:\n%s", text)
	}

	h.edit(ourConfig, `"delegates"`, `"tenants": `+shopTenant+`, "delegates"`)
	h.ctl(0, "install")
	install()
	if text := h.read(ourConfig); strings.Index(text, `"tenants"`) < strings.Index(text, `"delegates"`) {
		t.Errorf("the tenants are not in the delegate:\n%s", text)
	}
}

func TestTyposInTheTypeAndTheName(t *testing.T) {
	h := newHost(t, node.Options{})
	for _, tc := range []struct{ from, to, words string }{
		{`"sluice"`, `"Sluice "`, `write "sluice"`},
		{`"sluice-ovs"`, `"sluice_ovs"`, `write "sluice-ovs"`},
		{`"pods"`, `"pods "`, `name is "pods "`},
	} {
		h.byHand("", "", "")
		h.edit("10-pods.conflist", tc.from, tc.to)
		h.refuses([]string{"install"}, "10-pods.conflist", tc.words)
	}
}
