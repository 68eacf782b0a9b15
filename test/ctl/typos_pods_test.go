package ctl_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

func handWrittenHost(t *testing.T) *host {
	t.Helper()
	h := newHost(t, node.Options{OVS: true})
	h.byHand("", "", "")
	h.ctl(0, "install")
	return h
}

func TestATypoStillIsolates(t *testing.T) {
	for name, keys := range map[string]struct{ wrapper, ovs string }{
		"case":  {"", `"tenants": [{"id": 10, "namespaces": ["Shop"]}]`},
		"key":   {"", `"tenant": ` + shopTenant},
		"comma": {"", `"tenants": [{"id": 10, "namespaces": ["cart, shop"]}]`},
		"level": {`"tenants": ` + shopTenant, ""},
	} {
		t.Run(name, func(t *testing.T) {
			h := handWrittenHost(t)
			h.byHand("", keys.wrapper, keys.ovs)
			shop, friend, stranger := h.startPod("a"), h.startPod("b"), h.network().MustAdd("bank", "c")
			h.must(friend.Ping(rig.Context(t), shop.Addr(0)))
			h.must(stranger.Ping(rig.Context(t), stranger.Gateway(0)))
			brief, cancel := context.WithTimeout(t.Context(), time.Second)
			defer cancel()
			if stranger.Ping(brief, shop.Addr(0)) == nil {
				t.Error("another namespace reaches the tenant")
			}
		})
	}
}

func TestDelWorksWhateverIsWrong(t *testing.T) {
	h := handWrittenHost(t)
	for i, tc := range []struct{ wrapper, ovs, named string }{
		{`"workers": 0`, "", "workers"},
		{`"queueTimeout": "soon", "pace": 1`, "", "pace"},
		{`"workers": 1, "worker": 2`, "", `"worker"`},
		{`"criticalNamespaces": ["kube_system"]`, "", "kube_system"},
		{"", `"tenants": [{"id": 10, "namespaces": ["shop bank"]}]`, "shop bank"},
		{"", `"tennents": ` + shopTenant, "tennents"},
		{"", `"mtu": "big", "peers": 1, "clusterCIDRs": ["all"]`, "clusterCIDRs"},
	} {
		h.byHand("", "", "")
		p := h.startPod(string(rune('a' + i)))
		h.byHand("", tc.wrapper, tc.ovs)
		if err := h.network().Add(rig.Context(t), h.Pod("shop", string(rune('A'+i)))); rig.Code(err) != 7 || !strings.Contains(err.Error(), tc.named) {
			t.Errorf("ADD with %+v: %v", tc, err)
		}
		if err := h.network().Del(rig.Context(t), p); err != nil {
			t.Fatalf("DEL with %+v: %v", tc, err)
		}
		if left := h.Must("ip", "-o", "link", "show", "type", "veth") + h.Must("ovs-vsctl", "list-ports", "sluice0"); left != "" {
			t.Fatalf("DEL with %+v left %s", tc, left)
		}
	}
}
