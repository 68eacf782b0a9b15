package why

import (
	"cmp"
	"fmt"
	"net/netip"
	"regexp"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/sluice-cni/sluice/pkg/internal/ovs/policy"
)

// A Target is one end of a connection, as it was typed.
type Target struct {
	Addr            netip.Addr // or else
	Namespace, Name string
	Kind            string // "" if none was given, [Service], "pods", or a resource that [kube.Client.PodSelector] takes
	// OrNamespace is the kind as it was typed, if that might as well be a namespace's name.
	OrNamespace string

	Port     string          // a number or a name, or "" for a ping
	Protocol corev1.Protocol // if it was given
}

var (
	targetPort = regexp.MustCompile(`^(.*):([\w-]+)(?:/([^:/]+))?$`)
	targetName = regexp.MustCompile(`^(?:([\w.-]+)/)?(?:([\w.-]+)/)?([a-z0-9][a-z0-9.-]*)$`)
	// The cluster's domain, if it is given, may be any.
	serviceName = regexp.MustCompile(`^([a-z0-9-]+)\.([a-z0-9-]+)(\.svc(\..*)?)?$`)
)

// Service is the kind of one.
const Service = "services"

// kinds has what kubectl takes for each, beside the plural.
var kinds = map[string][]string{
	"pods": {"pod", "po"}, Service: {"service", "svc"},
	"apps/v1/deployments": {"deployment", "deploy"}, "apps/v1/statefulsets": {"statefulset", "sts"},
	"apps/v1/daemonsets": {"daemonset", "ds"}, "apps/v1/replicasets": {"replicaset", "rs"}, "batch/v1/jobs": {"job"},
}

func kindOf(word string) string {
	word, _, _ = strings.Cut(strings.ToLower(word), ".") // as in deployment.apps
	for kind, words := range kinds {
		if word == words[0]+"s" || slices.Contains(words, word) {
			return kind
		}
	}
	return ""
}

// ParseTarget reads [NAMESPACE/][KIND/]NAME, a Service's DNS name or an address, each with an optional :PORT[/PROTOCOL].
func ParseTarget(text string) (t Target, err error) {
	host := strings.TrimSpace(text)
	if _, bare := netip.ParseAddr(host); bare != nil {
		if parts := targetPort.FindStringSubmatch(host); parts != nil {
			host, t.Port, t.Protocol = parts[1], parts[2], corev1.Protocol(strings.ToUpper(parts[3]))
		}
	}
	if number, err := strconv.Atoi(t.Port); err == nil && (number < 1 || number > 65535) {
		return t, fmt.Errorf("%.80q has the port %d: use one from 1 to 65535", text, number)
	}
	if _, known := policy.Protocols[t.Protocol]; !known && t.Protocol != "" {
		return t, fmt.Errorf("%.80q has the protocol %s: use TCP, UDP or SCTP, or give no port for a ping", text, t.Protocol)
	}
	if addr, err := netip.ParseAddr(strings.Trim(host, "[]")); err == nil && addr.Zone() == "" {
		t.Addr = addr.Unmap()
		return t, nil
	}
	parts := targetName.FindStringSubmatch(host)
	if parts == nil || (parts[2] != "" && kindOf(parts[2]) == "") {
		return t, fmt.Errorf("%.80q is no pod, workload, service or address: write one such as shop/web, deploy/web, bank/svc/db:5432, db.bank.svc:53/UDP or [2001:db8::1]:443", text)
	}
	if t.Namespace, t.Kind, t.Name = parts[1], kindOf(parts[2]), parts[3]; t.Kind == "" && kindOf(parts[1]) != "" {
		t.Namespace, t.Kind, t.OrNamespace = "", kindOf(parts[1]), parts[1]
	}
	return t, nil
}

// Number returns the port, or 0 if it is named or there is none.
func (t Target) Number() uint16 {
	number, _ := strconv.ParseUint(t.Port, 10, 16)
	return uint16(number)
}

// Transport returns the protocol, or "" for a ping.
func (t Target) Transport() corev1.Protocol {
	if t.Port == "" {
		return ""
	}
	return cmp.Or(t.Protocol, corev1.ProtocolTCP)
}

// picks reports whether the target means a port that has this name, number and protocol.
func (t Target) picks(name string, number int32, protocol corev1.Protocol) bool {
	if t.Number() == 0 {
		return t.Port == name && cmp.Or(t.Protocol, protocol) == protocol
	}
	return int32(t.Number()) == number && t.Transport() == protocol
}
