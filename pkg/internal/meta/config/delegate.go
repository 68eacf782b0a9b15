package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// A Delegate is one plugin of the wrapped chain.
type Delegate struct {
	Type         string
	Capabilities map[string]bool
	JSON         json.RawMessage // the entry as it was written
	Keys         cni.Object      // the same, split
}

func (c *Config) getDelegates(o cni.Object) error {
	var entries []json.RawMessage
	if err := cni.Get(o, "delegates", &entries); err != nil {
		return err
	}
	if len(entries) == 0 {
		return cni.BadKey("delegates", `is missing or empty: list the plugins to wrap, as in a conflist's "plugins"`)
	}
	for i, entry := range entries {
		d, err := parseDelegate(fmt.Sprintf("delegates[%d]", i), entry)
		if err != nil {
			return err
		}
		c.Delegates = append(c.Delegates, d)
	}
	return nil
}

func parseDelegate(key string, entry json.RawMessage) (Delegate, error) {
	d := Delegate{JSON: entry}
	if json.Unmarshal(entry, &d.Keys) != nil || d.Keys == nil {
		return d, cni.BadKey(key, `must be an object, such as {"type": "bridge"}`)
	}
	// libcni finds these two keys in any case of letters.
	known := cni.Object{}
	for _, name := range slices.Sorted(maps.Keys(d.Keys)) {
		known[key+"."+strings.ToLower(name)] = d.Keys[name]
	}
	if err := cmp.Or(cni.Get(known, key+".type", &d.Type), cni.Get(known, key+".capabilities", &d.Capabilities)); err != nil {
		return d, err
	}
	switch {
	case d.Type == "" || strings.ContainsAny(d.Type, "/\x00"):
		return d, cni.BadKey(key+".type", "is %.80q: use the file name of a plugin, without its folder", d.Type)
	case d.Type == Type:
		return d, cni.BadKey(key+".type", "is sluice, which would wait for its own lock: list its delegates here instead")
	}
	return d, nil
}

// DelegateEntries returns the JSON of each delegate.
func (c *Config) DelegateEntries() []json.RawMessage {
	entries := make([]json.RawMessage, len(c.Delegates))
	for i, d := range c.Delegates {
		entries[i] = d.JSON
	}
	return entries
}

// CheckCapabilities returns an error if a delegate declares a capability that
// the meta-plugin's entry does not, for then the runtime would never send it.
func (c *Config) CheckCapabilities() error {
	for _, d := range c.Delegates {
		for _, name := range slices.Sorted(maps.Keys(d.Capabilities)) {
			if _, sent := c.runtimeConfig[name]; d.Capabilities[name] && !c.Capabilities[name] && !sent {
				if len(c.Capabilities) == 1 && c.Capabilities["ips"] {
					return cni.BadKey("capabilities", "lacks %q, which delegate %q needs: declare both that and \"ips\" in the sluice entry, for podman replaces capabilities that lack \"ips\"", name, d.Type)
				}
				return cni.BadKey("capabilities", "lacks %q, which delegate %q needs: add %q: true to the sluice entry's capabilities", name, d.Type, name)
			}
		}
	}
	return nil
}

// RuntimeConfigFor returns the capability arguments of this call that d asked for.
func (c *Config) RuntimeConfigFor(d Delegate) cni.Object {
	args := cni.Object{}
	for name, value := range c.runtimeConfig {
		if d.Capabilities[name] {
			args[name] = value
		}
	}
	return args
}
