package why

import (
	"net/netip"
	"testing"
)

func TestParseTarget(t *testing.T) {
	v4, v6 := netip.MustParseAddr("10.0.0.2"), netip.MustParseAddr("2001:db8::1:80")
	for text, want := range map[string]Target{
		"web":                             {Name: "web"},
		" shop/web.1 ":                    {Namespace: "shop", Name: "web.1"},
		"shop/pod/web:http":               {Namespace: "shop", Kind: "pods", Name: "web", Port: "http"},
		"bank/service/db:53/udp":          {Namespace: "bank", Name: "db", Kind: Service, Port: "53", Protocol: "UDP"},
		"bank/svc/db":                     {Namespace: "bank", Name: "db", Kind: Service},
		"svc/back":                        {Kind: Service, OrNamespace: "svc", Name: "back"},
		"Deployment.apps/front":           {Kind: "apps/v1/deployments", OrNamespace: "Deployment.apps", Name: "front"},
		"shop/sts/db:5432":                {Namespace: "shop", Kind: "apps/v1/statefulsets", Name: "db", Port: "5432"},
		"back.shop.svc.cluster.local.:80": {Name: "back.shop.svc.cluster.local.", Port: "80"},
		"10.0.0.2:80":                     {Addr: v4, Port: "80"},
		"::ffff:10.0.0.2":                 {Addr: v4},
		"2001:db8::1:80":                  {Addr: v6},
		"[2001:db8::1:80]":                {Addr: v6},
		"[2001:db8::1:80]:38412/SCTP":     {Addr: v6, Port: "38412", Protocol: "SCTP"},
	} {
		if got, err := ParseTarget(text); got != want || err != nil {
			t.Errorf("%q: got %+v, %v; want %+v", text, got, err, want)
		}
	}
}
