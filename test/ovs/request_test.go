package ovs_test

import (
	"fmt"
	"strings"
	"testing"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

const everyCapability = `{"ips": true, "mac": true, "ipRanges": true, "dns": true, "portMappings": true, "aliases": true, "deviceID": true, "infinibandGUID": true, "cgroupPath": true}`

func withArg(p *rig.Pod, key, value string) *rig.Pod {
	p.Runtime.Args = append(p.Runtime.Args, [2]string{key, value})
	return p
}

func addrsOf(p *rig.Pod) string { return fmt.Sprint(p.Addr(v4), " ", p.Addr(v6)) }

func TestRequestedAddresses(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(keys{"capabilities": everyCapability, "subnets": `["10.128.1.0/28", "fd00:128:1::/64"]`})
	others, n := s.bystanders(), 0
	pod := func() *rig.Pod { n++; return s.Pod("shop", fmt.Sprint("pod", n)) }
	ips := func(list string) *rig.Pod { return withCapability(pod(), "ips", list) }
	var pods []*rig.Pod
	for _, c := range []struct {
		site *site
		pod  *rig.Pod
		want string
	}{
		{s, withArg(pod(), "IP", "10.128.1.9"), "10.128.1.9 fd00:128:1::9"},
		{s, ips(`["10.128.1.10/28", "fd00:128:1::5/64"]`), "10.128.1.10 fd00:128:1::5"},
		{s, withArg(pod(), "IP", "fd00:128:1::a,10.128.1.5"), "10.128.1.5 fd00:128:1::a"},
		{s, withArg(ips(`["fd00:128:1::dead:beef", "10.128.1.12"]`), "IP", "10.128.1.13"), "10.128.1.12 fd00:128:1::dead:beef"},
		{s.unwrapped(keys{"subnets": `["10.128.1.0/28", "fd00:128:1::/64"]`, "args": `{"cni": {"ips": ["10.128.1.14"]}}`}), pod(), "10.128.1.14 fd00:128:1::e"},
		{s, withCapability(pod(), "ipRanges", `[[{"subnet": "10.128.1.0/28", "rangeStart": "10.128.1.11", "rangeEnd": "10.128.1.12"}]]`), "10.128.1.11 fd00:128:1::b"},
	} {
		if got := addrsOf(c.site.add(c.pod)); got != c.want {
			t.Errorf("%s got %s, want %s", c.pod.Runtime.ContainerID, got, c.want)
		}
		others.areReachedBy(c.pod)
		s.check(c.pod)
		pods = append(pods, c.pod)
	}

	before := s.traces()
	for list, want := range map[string]string{
		`["10.128.1.9"]`:               "10.128.1.9 is taken by eth0 of container pod1",
		`["10.128.1.2"]`:               "10.128.1.2 is taken",
		`["fd00:128:1::dead:beef"]`:    "fd00:128:1::dead:beef is taken",
		`["10.128.2.9"]`:               "10.128.2.9 is outside",
		`["10.128.1.1"]`:               "10.128.1.1 is the gateway's",
		`["10.128.1.15"]`:              "10.128.1.15 is the gateway's, or one that",
		`["10.128.1.6/24"]`:            "with /28",
		`["10.128.1.6", "10.128.1.7"]`: "10.128.1.7 is the second",
		`["ten"]`:                      `"ten"`,
	} {
		wantError(t, s.Add(rig.Context(t), ips(list)), 0, want)
	}
	wantError(t, s.Add(rig.Context(t), withCapability(pod(), "ipRanges", `[[{"subnet": "10.99.0.0/24"}]]`)), types.ErrInvalidNetworkConfig, "10.99.0.0/24")
	s.wantTraces(before)

	// The allocator passes over every requested address, also once a pod that shared its slot has gone, or the state is lost.
	s.del(pods[1])
	pods = append(pods[2:], pods[0])
	for _, script := range []string{"true", "rm -r /run/sluice-ovs"} {
		s.sh("%s", script)
		var filled []*rig.Pod
		for p := pod(); s.Add(rig.Context(t), p) == nil; p = pod() {
			for _, other := range pods {
				if p.Addr(v4) == other.Addr(v4) || p.Addr(v6) == other.Addr(v6) {
					t.Fatalf("one pod has %s, and another %s", addrsOf(p), addrsOf(other))
				}
			}
			filled = append(filled, p)
		}
		if len(filled) == 0 {
			t.Fatal("no pod fitted")
		}
		s.delAll(filled)
	}
	others.areReachedBy(pods...)
	s.delAll(pods)
	others.areAlone()
}

func TestRequestedAddressWithAnIPAMPlugin(t *testing.T) {
	t.Parallel()
	s := newSite(t, hostLocal)
	p := s.add(withArg(s.Pod("shop", "pod"), "IP", "10.128.1.99"))
	if p.Addr(v4).String() != "10.128.1.99" {
		t.Errorf("the pod got %s", p.Addr(v4))
	}
	// This plugin takes no requests, and gives every pod the same address.
	fixed := s.wrapped(keys{"subnets": "", "ipam": `{"type": "puppet"}`,
		"on": `{"ADD": {"stdout": "{\"cniVersion\": \"1.1.0\", \"ips\": [{\"address\": \"10.128.1.99/24\"}]}"}}`})
	s.sh("mkdir -p %s; touch %s", script.Dir, script.History)
	wantError(t, fixed.Add(rig.Context(t), withArg(s.Pod("shop", "asks"), "IP", "10.128.1.50")), types.ErrInvalidNetworkConfig, "10.128.1.50", "puppet")
	wantError(t, fixed.Add(rig.Context(t), s.Pod("shop", "second")), 0, "10.128.1.99 is taken")
	must(t, p.Ping(rig.Context(t), p.Gateway(v4)))
}

func TestRequestedMAC(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(keys{"capabilities": everyCapability})
	others := s.bystanders()
	pods := []*rig.Pod{withCapability(s.Pod("shop", "a"), "mac", `"02:00:00:00:00:0A"`), withArg(s.Pod("shop", "b"), "MAC", "02:00:00:00:00:0a")}
	for _, p := range pods {
		if s.add(p); macOf(p).String() != "02:00:00:00:00:0a" {
			t.Errorf("the pod got %s", macOf(p))
		}
	}
	others.areReachedBy(pods...)
	s.restart(node.VSwitchd)
	s.sh("rm -r /run/sluice-ovs")
	s.MustAdd("shop", "repairer")
	others.areReachedBy(pods...)
	s.check(pods...)
	for i, bad := range []string{"01:00:5e:00:00:01", "00:00:00:00:00:00", gatewayMAC.String(), "mac"} {
		wantError(t, s.Add(rig.Context(t), withArg(s.Pod("shop", fmt.Sprint("bad", i)), "MAC", bad)), types.ErrInvalidNetworkConfig, bad)
	}
}

func TestLaterPluginMayNotCutThePodOff(t *testing.T) {
	t.Parallel()
	const tuning = `{"type": "tuning", "mac": "02:00:00:00:00:0a"}`
	s := newSite(t, nil)
	others, p := s.bystanders(), s.Pod("shop", "pod")
	wantError(t, s.wrapped(nil, tuning).Add(rig.Context(t), p), 0, "tuning", "02:00:00:00:00:0a", `"mac"`)
	others.areAlone()

	// The advice works.
	others.areReachedBy(s.wrapped(keys{"args": `{"cni": {"mac": "02:00:00:00:00:0a"}}`}, tuning).add(p))
}

func TestEveryOtherCapabilityIsHonouredOrRefused(t *testing.T) {
	t.Parallel()
	s := newNode(t, 1).unwrapped(keys{"capabilities": everyCapability})
	p := s.add(withCapability(s.Pod("shop", "dns"), "dns", `{"Servers": ["10.96.0.10"], "Searches": ["svc.local"], "Options": ["ndots:5"]}`))
	if got := fmt.Sprint(p.Result.DNS); got != "{[10.96.0.10]  [svc.local] [ndots:5]}" {
		t.Errorf("the result's DNS is %s", got)
	}
	for name, value := range map[string]string{"portMappings": echoOn8080, "aliases": `{"pods": ["web"]}`, "deviceID": `"0000:04:00.5"`, "infinibandGUID": `"c2:11:22:33:44:55:66:77"`} {
		p := s.Pod("shop", strings.ToLower(name))
		wantError(t, s.Add(rig.Context(t), withCapability(p, name, value)), types.ErrInvalidNetworkConfig, name)
		s.add(withCapability(p, name, "null")) // as for a pod that has none
	}

	// Declared here as well as on the plugin that provides it, it does no harm.
	s.wrapped(keys{"capabilities": `{"portMappings": true}`}, portmap).add(withCapability(s.Pod("shop", "both"), "portMappings", echoOn8080))
}
