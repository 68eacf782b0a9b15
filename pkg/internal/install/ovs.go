package install

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/reconcile"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// DefaultNetwork is the OVS network's name unless it is given one.
const DefaultNetwork = "pods"

// probeLimit is how long Open vSwitch may take to answer before it counts as hung.
const probeLimit = 10 * time.Second

// A Network is the Open vSwitch network to install.
type Network struct {
	Name string          // DefaultNetwork if empty
	Keys json.RawMessage // a JSON object of keys for the sluice-ovs entry, such as "subnets"
}

// A companion is a reference plugin that follows sluice-ovs if the node has it.
type companion struct{ plugin, capability, feature string }

var companions = []companion{
	{"portmap", "portMappings", "hostPort"},
	{"bandwidth", "bandwidth", "bandwidth limits"},
}

func (c companion) entry() json.RawMessage {
	return fmt.Appendf(nil, `{"type": %q, "capabilities": {%q: true}}`, c.plugin, c.capability)
}

// Companions returns the entries that follow sluice-ovs on a node that has their plugins.
func Companions() (entries []json.RawMessage) {
	for _, c := range companions {
		entries = append(entries, c.entry())
	}
	return entries
}

// OVSDefaults returns the keys that the sluice entry gets around the OVS network, unless they are given.
func OVSDefaults() cni.Object { return cni.Object{"skipIdle": json.RawMessage("true")} }

// OVS installs the plugins and a config, sorting first, for the Open vSwitch
// network. It returns [ErrOVSUnavailable] if that network could not work.
func OVS(ctx context.Context, o Options, n Network) (Result, error) {
	return run(ctx, o, func(p *plan) error {
		installed, err := p.installed()
		if err != nil {
			return err
		}
		list := conflist.List{Name: DefaultNetwork, Mode: 0o644, Keys: cni.Object{}}
		var kept conflist.List
		if installed == nil || installed.Marker.Source != "" {
			p.warnOfTakeover()
		} else if p.KeepSettings {
			list, kept.Plugins = *installed, installed.Delegates()
		}
		list.Name = cmp.Or(n.Name, list.Name)
		if err := conflist.CheckName(list.Name); err != nil {
			return fmt.Errorf("%w: %w", ErrBadSettings, err)
		}
		list.Keys["name"] = cni.Quote(list.Name)
		// Drop-ins under this name would be another network's.
		list.Keys[source.OnlyInlinedKey] = json.RawMessage("true")

		config, err := ovsSettings(kept.Entry(ovsconfig.Type), n.Keys)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadSettings, err)
		}
		p.warnOfKeys(config.Typos)
		if err := p.probe(ctx, list.Name, config); err != nil {
			return err
		}
		// At once, since the chain is made of the plugins that the node has, and each is asked for its versions.
		if err := cmp.Or(p.copyReferencePlugins(), p.apply(ctx)); err != nil {
			return err
		}
		chain, err := p.ovsChain(config, kept)
		if err != nil {
			return fmt.Errorf("%w: %w", ErrBadSettings, err)
		}
		return p.configureOVS(ctx, list, chain)
	})
}

func (p *plan) configureOVS(ctx context.Context, list conflist.List, chain []conflist.Plugin) error {
	if err := p.chooseVersions(ctx, &list, chain); err != nil {
		return err
	}
	p.defaults, p.own = OVSDefaults(), cni.Object{"follow": cni.Quote(metaconfig.FollowCopies)}
	if name := p.formerNetwork(); name != "" {
		p.own["replaces"] = cni.Quote(name)
	}
	if len(chain) == 0 {
		return fmt.Errorf("%w: %s has no delegates: install with --ovs --subnet again", ErrBadSettings, list.Path)
	}
	if err := p.configure(list, chain, conflist.Marker{}); err != nil {
		return err
	}
	if config, err := ovsconfig.Parse((&conflist.List{Plugins: chain}).Entry(ovsconfig.Type)); err == nil {
		p.copyRepairer(site.New(list.Name, config, nil))
	}
	return nil
}

// formerNetwork returns the name of the network that ours has taken over from, though its config may be gone by now.
func (p *plan) formerNetwork() string {
	if ours := p.folder.Ours(); ours != nil && ours.List.Marker.Source != "" {
		return ours.List.Name
	} else if ours != nil {
		if config, _ := ours.List.Wrapper(); config != nil && config.Replaces != "" {
			return config.Replaces
		}
	}
	if first := p.folder.Source(); first != nil && first.Err == nil && !first.IsCopy() {
		return first.List.Name
	}
	return ""
}

// ovsSettings reads the keys that are given, laid over those that are kept.
func ovsSettings(kept, given json.RawMessage) (*ovsconfig.Config, error) {
	keys, err := overlay(configkey.OVS, kept, given)
	if err != nil {
		return nil, err
	}
	keys["type"] = cni.Quote(ovsconfig.Type)
	config, err := ovsconfig.FromObject(keys)
	if corrected := ovsconfig.ForDel(keys).Keys; err != nil && !corrected.Has("subnets") && !corrected.Has("ipam") {
		return nil, errors.New(`the OVS network needs this node's pod subnet: give --subnet (the key "subnets"), such as 10.128.0.0/23`)
	}
	return config, err
}

// ovsChain returns sluice-ovs, the other plugins of kept, and the companions that kept lacks.
func (p *plan) ovsChain(config *ovsconfig.Config, kept conflist.List) ([]conflist.Plugin, error) {
	rest := conflist.List{Plugins: slices.DeleteFunc(kept.Plugins, func(d conflist.Plugin) bool { return d.Type == ovsconfig.Type })}
	for _, c := range companions {
		switch {
		case rest.Has(c.plugin):
		case !p.hasPlugin(c.plugin):
			p.warnf("Pods get no %s, because the CNI project's %s plugin is not in %s. Put it there and install again.", c.feature, c.plugin, p.BinDir)
		default:
			if dir := filepath.Dir(FindPlugin(p.BinDir, c.plugin)); dir == DebianBinDir && dir != p.binDir() {
				p.warnf("The chain has plugins from %s. podman looks there, but another runtime must be told to.", dir)
			}
			rest.Plugins = append(rest.Plugins, conflist.Plugin{Type: c.plugin, Capabilities: map[string]bool{c.capability: true}, JSON: c.entry()})
		}
	}

	ovs, keys := conflist.Plugin{Type: ovsconfig.Type}, maps.Clone(config.Keys)
	if err := cni.Get(keys, "capabilities", &ovs.Capabilities); err != nil {
		return nil, err
	}
	// A runtime sends these only when a pod asks for a fixed address, as with Multus and podman.
	declared := map[string]bool{"ips": true, "mac": true}
	// On this datapath the bandwidth plugin cannot limit what a pod sends, so sluice-ovs
	// does, unless a person has chosen the capabilities.
	if config.Datapath == ovsconfig.Userspace && rest.Has("bandwidth") && (!keys.Has("capabilities") || maps.Equal(ovs.Capabilities, declared)) {
		declared["bandwidth"] = true
	}
	maps.Copy(declared, ovs.Capabilities)
	ovs.Capabilities = declared
	keys["capabilities"], _ = json.Marshal(declared) // strings and booleans always encode
	ovs.JSON = ordered(keys, "type", "subnets")
	return append([]conflist.Plugin{ovs}, rest.Plugins...), nil
}

func (p *plan) warnOfTakeover() {
	if first := p.folder.Source(); first != nil {
		p.warnf("The OVS network takes over from %s. Running pods stay on the old network until they are replaced.", first.Path)
	}
}

func (p *plan) warnOfMove(next *ovsconfig.Config) {
	ours := p.folder.Ours()
	if ours == nil {
		return
	}
	now, err := ovsconfig.Parse(ours.List.OVS())
	if err == nil && (!slices.Equal(now.Subnets, next.Subnets) || now.Bridge != next.Bridge || now.Datapath != next.Datapath || now.StateDir != next.StateDir) {
		p.warnf("Running pods do not follow a change of subnet, bridge, datapath or stateDir: replace them.")
	}
}

// probe checks that Open vSwitch could serve the network.
func (p *plan) probe(ctx context.Context, name string, config *ovsconfig.Config) error {
	p.warnOfMove(config)
	if config.IPAM != "" && !p.hasPlugin(config.IPAM) {
		p.warnf("No pod starts until the IPAM plugin %q is in %s.", config.IPAM, p.BinDir)
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if err := reconcile.Probe(ctx, site.New(name, config, filepath.SplitList(p.BinDir))); err != nil {
		return fmt.Errorf("%w: %w", ErrOVSUnavailable, err)
	}
	return nil
}
