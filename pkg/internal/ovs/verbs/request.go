package verbs

import (
	"cmp"
	"encoding/json"
	"net"
	"slices"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// A request is what the runtime asks for one pod, by the CNI conventions.
type request struct {
	addresses       ipam.Request
	mac             string
	egress, ingress links.Limit
	dns             types.DNS
}

// unsupported has the capabilities that are for other plugins, each with what to do instead.
var unsupported = [][2]string{
	{"portMappings", `chain the portmap plugin, and declare "portMappings" there`},
	{"aliases", `chain a plugin that serves names, such as dnsname, and declare "aliases" there`},
	{"deviceID", "a pod gets a veth and no device: use a plugin such as sriov"},
	{"infinibandGUID", "a pod gets a veth and no device: use a plugin such as ib-sriov"},
}

// readRequest takes each thing from the capability, or else from "args", or else from CNI_ARGS.
func readRequest(req *cni.Request, chained func(capability string) bool) (r request, err error) {
	var capabilities, args, conventional cni.Object
	if err := cmp.Or(cni.Get(req.Config, "runtimeConfig", &capabilities), cni.Get(req.Config, "args", &args), cni.Get(args, "cni", &conventional)); err != nil {
		return r, err
	}
	othersTake := func(capability string) bool { return chained != nil && chained(capability) }
	for _, u := range unsupported {
		if !isEmpty(capabilities[u[0]]) && !othersTake(u[0]) {
			return r, cni.BadKey("capabilities", "declares %q, which sluice-ovs does not provide: take it out; %s", u[0], u[1])
		}
	}

	var ips []string
	for pair := range strings.SplitSeq(req.Env.Get("CNI_ARGS"), ";") {
		switch key, value, _ := strings.Cut(pair, "="); key {
		case "IP":
			ips = append(ips, strings.Split(value, ",")...)
		case "MAC":
			r.mac = value
		}
	}
	for _, from := range []cni.Object{conventional, capabilities} {
		if err := cmp.Or(getUnlessEmpty(from, "ips", &ips), getUnlessEmpty(from, "mac", &r.mac)); err != nil {
			return r, err
		}
	}
	if r.addresses.Addrs, err = ipam.ParseAddrs(ips); err != nil {
		return r, cni.Errorf(types.ErrInvalidNetworkConfig, "%w", err)
	}

	var bandwidth struct{ IngressRate, IngressBurst, EgressRate, EgressBurst uint64 }
	var dns struct{ Servers, Searches, Options []string }
	if err := cmp.Or(
		cni.Get(capabilities, "ipRanges", &r.addresses.Ranges), cni.Get(capabilities, "bandwidth", &bandwidth),
		cni.Get(req.Config, "dns", &r.dns), cni.Get(capabilities, "dns", &dns), r.checkMAC(),
	); err != nil {
		return r, err
	}
	// The bandwidth plugin cannot limit what a pod sends on the userspace datapath, so that is always done here.
	r.egress = links.Limit{Rate: bandwidth.EgressRate, Burst: bandwidth.EgressBurst}
	if !othersTake("bandwidth") {
		r.ingress = links.Limit{Rate: bandwidth.IngressRate, Burst: bandwidth.IngressBurst}
	}
	if asked := (types.DNS{Nameservers: dns.Servers, Search: dns.Searches, Options: dns.Options}); !asked.IsEmpty() {
		r.dns = asked
	}
	return r, nil
}

func isEmpty(value json.RawMessage) bool {
	return slices.Contains([]string{"", "null", `""`, "[]", "{}"}, strings.Join(strings.Fields(string(value)), ""))
}

func getUnlessEmpty[T string | []string](o cni.Object, key string, dst *T) error {
	if isEmpty(o[key]) {
		return nil
	}
	return cni.Get(o, key, dst)
}

func (r *request) checkMAC() error {
	if r.mac == "" {
		return nil
	}
	const multicast = 1
	mac, err := net.ParseMAC(strings.TrimSpace(r.mac))
	if err != nil || len(mac) != 6 || mac[0]&multicast != 0 || slices.Max(mac) == 0 || slices.Equal(mac, model.GatewayMAC) {
		return cni.Errorf(types.ErrInvalidNetworkConfig, "a pod cannot have the requested MAC address %.60q: ask for a unicast one, such as 02:00:00:00:00:01", r.mac)
	}
	r.mac = mac.String()
	return nil
}

func checkIfName(name string) error {
	if len(name) > 15 || name == "." || name == ".." || strings.ContainsAny(name, "/:% \t\n\v\f\r") {
		return cni.Errorf(types.ErrInvalidEnvironmentVariables, "CNI_IFNAME %.40q cannot name an interface: use one such as eth0", name)
	}
	return nil
}
