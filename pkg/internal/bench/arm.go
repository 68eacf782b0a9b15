package bench

import (
	_ "embed"
	"encoding/json"
	"fmt"
	"maps"
	"math/bits"
	"path/filepath"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

//go:embed global-lock.sh
var globalLockScript []byte

const (
	globalLock = "global-lock"
	standin    = "sluice-standin"
	ovsCNI     = "ovs"
	heavyMB    = 50
	cappedMB   = 512
)

// An Arm is one way to connect pods.
type Arm struct {
	Name, About string

	network, version string
	plugins          []json.RawMessage
	wrapper          cni.Object // the meta-plugin's own keys, or nil to run the plugins bare
	programs         []string   // needed on PATH
	memoryMB         int        // that each call is known to take
	limitMB          int        // on the memory of all calls together, if not 0
}

// DefaultArms are those that run unless others are named.
var DefaultArms = []string{globalLock, "one-worker", "unwrapped", "sluice", "installed", "ovs-cni", "ovs-cni-chained", "bridge", "bridge-chained", "nothing"}

// Arms returns the built-in arms for a run.
func Arms(s Settings) []Arm {
	// As on a real node, the subnet has room for twice its pods. Churn needs that.
	subnet := fmt.Sprintf("10.128.0.0/%d", 32-bits.Len(uint(2*s.Pods+4)))
	arm := func(name, about, entry string) Arm {
		return Arm{Name: name, About: about, network: "bench", version: "1.0.0", plugins: []json.RawMessage{json.RawMessage(entry)}}
	}
	hostLocal := `"ipam": {"type": "host-local", "subnet": "` + subnet + `", "routes": [{"dst": "0.0.0.0/0"}]}`
	script := arm(globalLock, "a reconstruction of the old SDN scripts: one flock, a process a step", `{"type": "`+globalLock+`", "bridge": "br0"}`)
	script.programs = []string{"bash", "flock", "ip", "ovs-vsctl", "ovs-ofctl"}
	ours := arm("unwrapped", "sluice-ovs alone, with no pool", `{"type": "sluice-ovs", "datapath": "`+s.Datapath+`", "subnets": ["`+subnet+`"],
		"tenants": [{"id": 1, "namespaces": ["team-0"]}, {"id": 2, "namespaces": ["team-1"]}]}`)
	heavy := arm("heavy", fmt.Sprintf("a stand-in that takes %d MB for 100 ms", heavyMB), fmt.Sprintf(`{"type": %q, "memoryMB": %d, "waitMs": 100}`, standin, heavyMB))
	heavy.memoryMB = heavyMB

	arms := []Arm{
		script,
		ours.wrapped("one-worker", "Sluice with workers: 1", cni.Object{"workers": []byte("1"), "queueTimeout": cni.Quote("10m")}),
		ours,
		ours.wrapped("sluice", "Sluice around sluice-ovs alone", cni.Object{}),
		ours.chained().wrapped("installed", "what install --ovs writes: Sluice around sluice-ovs, portmap and bandwidth", install.OVSDefaults()),
	}
	for _, other := range []Arm{
		// By default it looks at a new link every 600 ms, which would measure only that.
		arm("ovs-cni", "ovs-cni + host-local", `{"type": "`+ovsCNI+`", "bridge": "br0", "link_state_check_interval": 10, "link_state_check_retries": 6000, `+hostLocal+`}`),
		arm("bridge", "the reference bridge + host-local", `{"type": "bridge", "isGateway": true, `+hostLocal+`}`),
		arm("nothing", "a plugin that does nothing: the floor", `{"type": "`+standin+`"}`),
		arm("waiting", "a stand-in that waits 200 ms, as for a daemon", `{"type": "`+standin+`", "waitMs": 200}`),
		heavy,
	} {
		arms = append(arms, other, other.wrapped(other.Name+"-wrapped", other.Name+" inside Sluice", cni.Object{}))
		if other.connects() {
			arms = append(arms, other.chained())
		}
	}
	capped := heavy.wrapped("heavy-capped", fmt.Sprintf("heavy inside Sluice, in a cgroup of %d MB where a kill is an error", cappedMB), cni.Object{})
	capped.limitMB = cappedMB
	return append(arms, capped)
}

// ConfigArms returns a network config as two arms, bare and wrapped. One that
// is wrapped already keeps its settings.
func ConfigArms(path string) ([]Arm, error) {
	list, err := conflist.Load(path)
	if err != nil {
		return nil, err
	}
	bare := Arm{Name: strings.TrimSuffix(filepath.Base(path), filepath.Ext(path)), About: path, network: list.Name, version: list.Version}
	for _, p := range list.Chain() {
		bare.plugins = append(bare.plugins, p.JSON)
	}
	settings := cni.Object{}
	if entry := list.Entry(metaconfig.Type); entry != nil {
		if settings, err = cni.ParseObject(entry); err != nil {
			return nil, err
		}
		// They may be anywhere on the machine, where the throwaway node cannot write.
		delete(settings, "runDir")
		delete(settings, "logFile")
	}
	return []Arm{bare, bare.wrapped(bare.Name+"-wrapped", path+" inside Sluice", settings)}, nil
}

func (a Arm) wrapped(name, about string, settings cni.Object) Arm {
	a.Name, a.About, a.wrapper = name, about, settings
	return a
}

// chained returns the arm with the plugins after it that the installed config has.
func (a Arm) chained() Arm {
	a.Name, a.About, a.plugins = a.Name+"-chained", a.Name+", then portmap and bandwidth", slices.Concat(a.plugins, install.Companions())
	return a
}

// An entry is the keys of a plugin's config that the benchmark acts on.
type entry struct {
	Type         string
	Bridge       string
	Capabilities map[string]bool
	IPAM         struct{ Type string }
}

func (a Arm) entries() []entry {
	entries := make([]entry, len(a.plugins))
	for i, raw := range a.plugins {
		_ = json.Unmarshal(raw, &entries[i]) // a key of another type is the plugin's own business
	}
	return entries
}

func (a Arm) conflist() []byte {
	plugins := cni.Array(a.plugins)
	if a.wrapper != nil {
		capabilities := cni.Object{"cgroupPath": []byte("true")}
		for _, e := range a.entries() {
			for name := range e.Capabilities {
				capabilities[name] = []byte("true")
			}
		}
		keys := maps.Clone(a.wrapper)
		keys["type"], keys["delegates"], keys["capabilities"] = cni.Quote(metaconfig.Type), plugins, capabilities.JSON()
		plugins = cni.Array([]json.RawMessage{keys.JSON()})
	}
	return cni.Object{"name": cni.Quote(a.network), "cniVersion": cni.Quote(a.version), "plugins": plugins}.JSON()
}

func (a Arm) usesOVS() bool {
	return slices.ContainsFunc(a.entries(), func(e entry) bool { return e.Type == ovsconfig.Type || e.needsBridge() })
}

// needsBridge is true of plugins that expect someone else to have made their bridge.
func (e entry) needsBridge() bool { return e.Type == globalLock || e.Type == ovsCNI }

// connects is false of the stand-ins, whose pods have no traffic to check.
func (a Arm) connects() bool {
	return slices.ContainsFunc(a.entries(), func(e entry) bool { return e.Type != standin })
}
