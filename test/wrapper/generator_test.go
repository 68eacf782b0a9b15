package wrapper_test

import (
	"encoding/json"
	"fmt"
	"math/rand/v2"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
)

// A generator makes the configs and arguments of the differential test.
type generator struct {
	*rand.Rand
	version string
}

var capabilities = []string{"portMappings", "bandwidth", "cgroupPath", "ips", "io.kubernetes.cri.pod-annotations", "madeUp"}

func pick[T any](g generator, choices ...T) T { return choices[g.IntN(len(choices))] }

func (g generator) value(depth int) any {
	switch kind := g.IntN(5); {
	case kind == 0 && depth > 0:
		return []any{g.value(depth - 1), g.value(depth - 1)}
	case kind == 1 && depth > 0:
		return object{pick(g, "type", "name", "", "<ü>"): g.value(depth - 1), "Z": g.value(depth - 1)}
	case kind == 2:
		return pick[json.Number](g, "9007199254740993", "18446744073709551615", "123456789012345678901234567890", "1e308", "-0.0", "4294967295", "1.50")
	default:
		return pick[any](g, nil, true, "", "9001", "<a&b>\u2028\"\\\n", "ポッド", 7, []any{}, object{})
	}
}

func (g generator) chain(prefix string, length int) (plugins []object) {
	for i := range length {
		on := acts{}
		if g.IntN(2) == 0 {
			on["ADD"] = script.Act{Stdout: string(marshal(g.result()))}
		}
		for _, verb := range []string{"ADD", "CHECK", "DEL", "GC", "STATUS"} {
			if g.IntN(12) == 0 {
				on[verb] = script.Act{Exit: 1, Stdout: string(marshal(object{"code": pick(g, 0, 3, 7, 11, 50, 51, 101, 999), "msg": "no", "details": "why"}))}
			}
		}
		plugin := puppet(fmt.Sprint(prefix, i), on)
		// Among these are the wrapper's own keys, which mean nothing in a delegate's entry.
		for range g.IntN(5) {
			plugin[pick(g, "mtu", "workers", "delegates", "runDir", "args", "Ü <key>", "runtimeConfig", "cni.dev/attachments")] = g.value(2)
		}
		if g.IntN(4) == 0 {
			plugin["name"], plugin["cniVersion"] = "overridden", "0.2.0"
		}
		if g.IntN(8) == 0 {
			plugin["prevResult"] = object{"dns": object{"domain": "written in the file"}}
		}
		declared := map[string]bool{}
		for range g.IntN(5) {
			declared[pick(g, capabilities...)] = g.IntN(4) > 0
		}
		if len(declared) > 0 {
			plugin[pick(g, "capabilities", "capabilities", "Capabilities")] = declared
		}
		plugins = append(plugins, plugin)
	}
	return plugins
}

// result may have another version than the config, or none, and keys that libcni drops.
func (g generator) result() object {
	r := object{
		"interfaces": []object{{"name": "eth0", "mac": "02:00:00:00:00:01", "mtu": 1400, "sandbox": "/run/netns/x", "vendor": g.value(1)}},
		"ips":        []object{{"version": "4", "address": "10.1.2.3/24", "gateway": "10.1.2.1", "interface": 0}, {"version": "6", "address": "fd00:0::3/64"}},
		"routes":     []object{{"dst": "0.0.0.0/0", "priority": 10}},
		"dns":        pick(g, object{}, object{"nameservers": []string{"10.0.0.10"}}),
		"vendor":     g.value(2),
	}
	if version := pick(g, g.version, g.version, "", "0.3.1", "1.0.0"); version != "" {
		r["cniVersion"] = version
	}
	return r
}

// declare returns capabilities for the wrapper's entry: its delegates', and some more.
func (g generator) declare(chain []object) map[string]bool {
	all := map[string]bool{pick(g, capabilities...): true}
	for _, plugin := range chain {
		for _, key := range []string{"capabilities", "Capabilities"} {
			declared, _ := plugin[key].(map[string]bool)
			for name, on := range declared {
				all[name] = all[name] || on
			}
		}
	}
	return all
}

func (g generator) capabilityArgs() object {
	args := object{}
	for range g.IntN(8) {
		args[pick(g, capabilities...)] = g.value(2)
	}
	return args
}

// gcArgs leaves out a nil list, which libcni sends as null, and which Sluice keeps from the delegates.
func (g generator) gcArgs() *libcni.GCArgs {
	some := &libcni.GCArgs{ValidAttachments: []types.GCAttachment{{ContainerID: "a", IfName: "eth0"}, {ContainerID: "b", IfName: "net1"}}}
	none := &libcni.GCArgs{ValidAttachments: []types.GCAttachment{}}
	return pick(g, nil, none, none, some, some)
}
