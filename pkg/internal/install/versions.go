package install

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/install/conflist"
)

// A config names two versions of the specification. Older runtimes use
// "cniVersion"; containerd 2 and CRI-O 1.31 use the highest that they know of that
// and "cniVersions". Every plugin of the chain, and its IPAM plugin, gets that one.

// highestPlain is the highest "cniVersion" that older runtimes accept.
const highestPlain = "1.0.0"

// askChain asks the plugins that a chain runs, other than ours.
func (p *plan) askChain(ctx context.Context, chain []conflist.Plugin) ([]Answer, error) {
	var all []Answer
	for _, name := range conflist.Programs(chain) {
		if slices.Contains(Plugins(), name) {
			continue
		}
		a := Ask(ctx, p.BinDir, name)
		switch {
		case ctx.Err() != nil:
			return nil, context.Cause(ctx)
		case a.Broken():
			return nil, fmt.Errorf("%w; no pod would start: install that plugin again", a.Err)
		case a.Err != nil:
			p.warnf("Not every CNI version was checked, since %v.", a.Err)
		}
		all = append(all, a)
	}
	return all, nil
}

func firstLacking(all []Answer, version string) (Answer, bool) {
	if i := slices.IndexFunc(all, func(a Answer) bool { return a.Lacks(version) }); i >= 0 {
		return all[i], true
	}
	return Answer{}, false
}

// chooseVersions gives the OVS network's list the highest versions that its whole chain speaks.
func (p *plan) chooseVersions(ctx context.Context, list *conflist.List, chain []conflist.Plugin) error {
	all, err := p.askChain(ctx, chain)
	if err != nil {
		return err
	}
	plain, offered := list.Versions()
	_, plainFails := firstLacking(all, plain)
	_, pickedFails := firstLacking(all, list.Version)
	// Install always lists cniVersion first in cniVersions. Anything else is a person's choice.
	if byHand := plain != "" && (len(offered) == 0 || offered[0] != plain); byHand && !plainFails && !pickedFails {
		return nil
	}

	var chosen []string
	for _, version := range cni.Versions {
		_, lacking := firstLacking(all, version)
		switch {
		case lacking:
		case version <= highestPlain:
			chosen = []string{version}
		// A plugin that has not said what it speaks may be one of the many that stop at 1.0.0.
		case chosen != nil && !slices.ContainsFunc(all, func(a Answer) bool { return a.Versions == nil }):
			chosen = append(chosen, version)
		}
	}
	if chosen == nil {
		a, _ := firstLacking(all, highestPlain)
		return fmt.Errorf("the chain's plugins and Sluice have no CNI version in common; %s: upgrade that plugin", a.Mismatch(highestPlain))
	}
	if a, old := firstLacking(all, cni.Versions[len(cni.Versions)-1]); old {
		p.warnf("The network stays at CNI %s, because of %s. Pods work, but the runtime calls neither STATUS nor GC until you upgrade it and install again.", chosen[len(chosen)-1], a.Path)
	}
	list.Keys = maps.Clone(list.Keys)
	list.Keys["cniVersion"] = cni.Quote(chosen[0])
	list.Keys["cniVersions"], _ = json.Marshal(chosen) // strings always encode
	return nil
}

// checkVersions returns an error unless Sluice speaks both of a source's versions.
func checkVersions(source conflist.List) error {
	plain, _ := source.Versions()
	for _, version := range []string{source.Version, cmp.Or(plain, source.Version)} {
		if !slices.Contains(cni.Versions, version) {
			return fmt.Errorf("%s has cniVersion %q, but Sluice speaks %s: set one of those that its plugins support",
				source.Path, version, strings.Join(cni.Versions, ", "))
		}
	}
	return nil
}

// fitVersions leaves out of a source's copy the versions that one of its plugins
// does not speak. If none is left, no pod starts with or without us.
func (p *plan) fitVersions(ctx context.Context, source *conflist.List) error {
	all, err := p.askChain(ctx, source.Plugins)
	if err != nil {
		return fmt.Errorf("%s: %w", source.Path, err)
	}
	a, fails := firstLacking(all, source.Version)
	if !fails {
		return nil
	}
	plain, offered := source.Versions()
	if _, fails := firstLacking(all, plain); fails || plain == "" {
		return fmt.Errorf("no pod starts under %s, because %s: upgrade the plugin, or lower the file's cniVersion", source.Path, a.Mismatch(source.Version))
	}
	source.Keys["cniVersions"], _ = json.Marshal(slices.DeleteFunc(offered, func(version string) bool { // strings always encode
		_, lacking := firstLacking(all, version)
		return lacking
	}))
	p.warnf("The copy of %s offers fewer cniVersions, because %s.", source.Path, a.Mismatch(source.Version))
	return nil
}
