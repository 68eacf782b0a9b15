package conflist

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// MarkerVersion is that of the format of a [Marker].
const MarkerVersion = 1

// A Marker says what a config was made from. The OVS network's has no source.
type Marker struct {
	V      int    `json:"v"`
	Source string `json:"source,omitempty"` // a file in the same folder
	SHA256 string `json:"sha256,omitempty"` // the source's [List.Digest]
	// Outside is how many of the source's plugins install has left in front of the sluice entry.
	Outside int `json:"outside,omitempty"`
}

// Entry returns the chain's entry of a type, or nil.
func (l *List) Entry(pluginType string) json.RawMessage {
	for _, p := range l.Plugins {
		if p.Type == pluginType {
			return p.JSON
		}
	}
	return nil
}

// Wrapper returns the settings of the list's sluice entry, or nil if it has none.
func (l *List) Wrapper() (*metaconfig.Config, error) {
	entry := l.Entry(metaconfig.Type)
	if entry == nil {
		return nil, nil
	}
	config, err := metaconfig.Parse(entry)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", l.Path, err)
	}
	return config, nil
}

// Chain returns the plugins that do the work: the list's, with a sluice entry
// replaced by its delegates. An entry that [List.Wrapper] rejects stays.
func (l *List) Chain() []Plugin {
	var chain []Plugin
	for _, p := range l.Plugins {
		config, err := metaconfig.Parse(p.JSON)
		if p.Type != metaconfig.Type || err != nil {
			chain = append(chain, p)
			continue
		}
		for _, d := range config.Delegates {
			chain = append(chain, Plugin{d.Type, d.Capabilities, d.JSON})
		}
	}
	return chain
}

// WrittenChain is [List.Chain] with each delegate as it is in the file, whatever
// else is wrong with the sluice entry. It is for those who rewrite or review the file.
func (l *List) WrittenChain() []Plugin {
	var chain []Plugin
	for _, p := range l.Plugins {
		if delegates := p.delegates(); len(delegates) > 0 {
			chain = append(chain, delegates...)
		} else {
			chain = append(chain, p)
		}
	}
	return chain
}

// Delegates returns those of the list's sluice entry as they are in the file, without the plugins beside that entry.
func (l *List) Delegates() []Plugin {
	return Plugin{Type: metaconfig.Type, JSON: l.Entry(metaconfig.Type)}.delegates()
}

// delegates returns nil unless p is a sluice entry whose delegates can all be read.
func (p Plugin) delegates() []Plugin {
	var entry struct{ Delegates []json.RawMessage }
	if p.Type != metaconfig.Type || json.Unmarshal(p.JSON, &entry) != nil {
		return nil
	}
	return PluginsOf(entry.Delegates)
}

// Programs returns the names of the plugins and IPAM plugins that a chain runs, each once.
func Programs(chain []Plugin) (names []string) {
	for _, p := range chain {
		var keys struct{ IPAM struct{ Type string } }
		_ = json.Unmarshal(p.JSON, &keys) // an ipam of another shape names no plugin
		for _, name := range []string{p.Type, keys.IPAM.Type} {
			if name != "" && !slices.Contains(names, name) {
				names = append(names, name)
			}
		}
	}
	return names
}

// OVS returns the list's sluice-ovs entry, wrapped or not, or nil.
func (l *List) OVS() json.RawMessage { return (&List{Plugins: l.Chain()}).Entry(ovsconfig.Type) }

// Names reports whether a config has a plugin of one of the types at any
// depth, since many plugins run others that are configured within them.
func Names(config []byte, types ...string) bool {
	dec := json.NewDecoder(bytes.NewReader(config))
	dec.UseNumber()
	for afterType := false; ; {
		token, err := dec.Token()
		if err != nil {
			return false
		}
		text, _ := token.(string)
		if afterType && slices.Contains(types, text) {
			return true
		}
		afterType = strings.EqualFold(text, "type")
	}
}
