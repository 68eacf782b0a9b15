package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/network"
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

// companions are the reference plugins that follow sluice-ovs if the node has them.
var companions = []struct{ plugin, capability, feature string }{
	{"portmap", "portMappings", "hostPort"},
	{"bandwidth", "bandwidth", "bandwidth limits"},
}

// OVS installs the plugins and a config, sorting first, for the Open vSwitch
// network. It returns [ErrOVSUnavailable] if that network could not work.
func OVS(ctx context.Context, o Options, n Network) (Result, error) {
	return run(ctx, o, func(p *plan) error {
		installed, err := p.installed()
		if err != nil {
			return err
		}
		list := conflist.List{Name: DefaultNetwork, Mode: 0o644, Keys: cni.Object{
			// containerd before 2.0 fails on a higher cniVersion, and ignores cniVersions.
			"cniVersion":  cni.Quote("1.0.0"),
			"cniVersions": json.RawMessage(`["1.0.0", "1.1.0"]`),
		}}
		var kept conflist.List
		if installed == nil || installed.Marker.Source != "" {
			p.warnOfTakeover()
		} else if p.KeepSettings {
			list, kept.Plugins = *installed, installed.Chain()
		}
		list.Name = cmp.Or(n.Name, list.Name)
		if err := checkName(list.Name); err != nil {
			return fmt.Errorf("%w: %w", ErrBadSettings, err)
		}
		list.Keys["name"] = cni.Quote(list.Name)
		// Drop-ins under this name would be another network's.
		list.Keys[conflist.OnlyInlinedKey] = json.RawMessage("true")

		chain, err := p.ovsChain(kept, n.Keys)
		if err != nil {
			return err
		}
		if err := p.probe(ctx, list.Name, chain[0].JSON); err != nil {
			return err
		}
		return p.configure(list, chain, conflist.Marker{})
	})
}

// ovsChain returns sluice-ovs, the other plugins of kept, and the companions that kept lacks.
func (p *plan) ovsChain(kept conflist.List, given json.RawMessage) ([]conflist.Plugin, error) {
	keys, err := overlay(kept.Entry(ovsconfig.Type), given)
	if err != nil {
		return nil, fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	rest := conflist.List{Plugins: slices.DeleteFunc(kept.Plugins, func(d conflist.Plugin) bool { return d.Type == ovsconfig.Type })}
	for _, c := range companions {
		switch {
		case rest.Has(c.plugin):
		case FindPlugin(p.BinDir, c.plugin) == "":
			p.warnf("Pods get no %s, because the CNI project's %s plugin is not in %s. Put it there and install again.", c.feature, c.plugin, p.BinDir)
		default:
			rest.Plugins = append(rest.Plugins, conflist.Plugin{
				Type: c.plugin, Capabilities: map[string]bool{c.capability: true},
				JSON: fmt.Appendf(nil, `{"type": %q, "capabilities": {%q: true}}`, c.plugin, c.capability),
			})
		}
	}

	ovs := conflist.Plugin{Type: ovsconfig.Type}
	// On this datapath the bandwidth plugin cannot limit what a pod sends, so sluice-ovs does.
	if string(keys["datapath"]) == string(cni.Quote(ovsconfig.Userspace)) && rest.Has("bandwidth") && !keys.Has("capabilities") {
		keys["capabilities"] = json.RawMessage(`{"bandwidth": true}`)
	}
	if err := cni.Get(keys, "capabilities", &ovs.Capabilities); err != nil {
		return nil, err
	}
	if !keys.Has("subnets") && !keys.Has("ipam") {
		return nil, fmt.Errorf(`%w: the OVS network needs this node's pod subnet: give --subnet (the key "subnets"), such as 10.128.0.0/23`, ErrBadSettings)
	}
	keys["type"] = cni.Quote(ovs.Type)
	ovs.JSON = ordered(keys, "type", "subnets")
	return append([]conflist.Plugin{ovs}, rest.Plugins...), nil
}

func (p *plan) warnOfTakeover() {
	if source := p.folder.Source(); source != nil {
		p.warnf("The OVS network takes over from %s. Running pods stay on the old network until they are replaced, and containerd will not free their addresses there.", source.Path)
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

// probe checks the sluice-ovs entry, and that Open vSwitch could serve it.
func (p *plan) probe(ctx context.Context, name string, entry json.RawMessage) error {
	config, err := ovsconfig.Parse(entry)
	if err != nil {
		return fmt.Errorf("%w: %w", ErrBadSettings, err)
	}
	p.warnOfMove(config)
	if config.IPAM != "" && FindPlugin(p.BinDir, config.IPAM) == "" {
		p.warnf("No pod starts until the IPAM plugin %q is in %s.", config.IPAM, p.BinDir)
	}
	ctx, cancel := context.WithTimeout(ctx, probeLimit)
	defer cancel()
	if err := network.New(name, config, filepath.SplitList(p.BinDir)).Probe(ctx); err != nil {
		return fmt.Errorf("%w: %w", ErrOVSUnavailable, err)
	}
	return nil
}
