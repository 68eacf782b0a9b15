package config

import (
	"cmp"
	"encoding/json"
	"maps"
	"path/filepath"
	"slices"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/meta/qos"
)

// Settings is the keys of a sluice entry, other than those that install works out.
var Settings = configkey.Schema{
	{Name: "workers", Kind: configkey.Number},
	{Name: "pace", Kind: configkey.Text},
	{Name: "maxStarting", Kind: configkey.Number},
	{Name: "startTimeout", Kind: configkey.Text},
	{Name: "queueTimeout", Kind: configkey.Text},
	{Name: "delegateTimeout", Kind: configkey.Text},
	{Name: "deleteTimeout", Kind: configkey.Text},
	{Name: "runDir", Kind: configkey.Text},
	{Name: "confDir", Kind: configkey.Text},
	{Name: "logFile", Kind: configkey.Text},
	{Name: "logMaxBytes", Kind: configkey.Number},
	{Name: "logMaxFiles", Kind: configkey.Number},
	{Name: "criticalNamespaces", Kind: configkey.List},
	{Name: "maxClass", Kind: configkey.Object},
	{Name: "skipIdle", Kind: configkey.Bool},
}

// ForDel is [FromObject] for DEL and GC, which must work whatever has become of
// the config since the pods were added. A key with a wrong value has its default,
// and a delegate that cannot be read is left out. It fails only if none is left.
func ForDel(o cni.Object) (*Config, error) {
	c, err := FromObject(o)
	if err == nil {
		return c, nil
	}
	o, _, _ = schema().Correct("", o, new(configkey.Warnings))
	var entries []json.RawMessage
	_ = json.Unmarshal(o["delegates"], &entries) // anything but a list has no delegate
	c.Delegates = nil
	for _, entry := range entries {
		if d, _ := parseDelegate("", entry); d.Type != "" && d.Type != Type && d.Type == filepath.Base(d.Type) {
			c.Delegates = append(c.Delegates, d)
		}
	}
	if len(c.Delegates) == 0 {
		return c, err
	}
	_, _, _ = c.correct(o) // for the keys that it moves to a delegate
	return c, nil
}

// Correct returns an entry as [FromObject] understands it: misspelt keys renamed,
// and misplaced ones moved between it and its sluice-ovs delegate.
func Correct(o cni.Object) (cni.Object, configkey.Warnings, error) {
	var c Config
	if err := c.getDelegates(o); err != nil {
		return o, nil, err
	}
	corrected, warnings, err := c.correct(o)
	corrected["delegates"] = cni.Array(c.DelegateEntries())
	return corrected, warnings, err
}

func schema() configkey.Schema {
	return append(slices.Clip(Settings), configkey.Capabilities, configkey.Key{Name: "delegates", Kind: configkey.List},
		configkey.Key{Name: "follow", Kind: configkey.Text}, configkey.Key{Name: "replaces", Kind: configkey.Text})
}

// correct returns a corrected copy of o, even with an error. It needs Delegates, and may change them.
func (c *Config) correct(o cni.Object) (cni.Object, configkey.Warnings, error) {
	var w configkey.Warnings
	renamed, unknown, err := schema().Correct("", o, &w)
	o = cni.Object{}
	maps.Copy(o, renamed)
	err = cmp.Or(err, c.moveKeys(o, unknown, &w), correctCritical(o, &w), correctMaxClass(o, &w))
	return o, w, err
}

func correctCritical(o cni.Object, w *configkey.Warnings) error {
	const key = "criticalNamespaces"
	var written []string
	if err := cni.Get(o, key, &written); err != nil {
		return w.Explain(err)
	}
	meant, err := configkey.Namespaces(key, written, w)
	if err == nil && !slices.Equal(meant, written) {
		o[key], _ = json.Marshal(meant) // strings always encode
	}
	return err
}

func correctMaxClass(o cni.Object, w *configkey.Warnings) error {
	const key = "maxClass"
	var written map[string]string
	if err := cni.Get(o, key, &written); err != nil {
		return w.Explain(err)
	}
	meant := map[string]string{}
	for _, text := range slices.Sorted(maps.Keys(written)) {
		patterns, err := configkey.Namespaces(key, []string{text}, w)
		class, ok := qos.Parse(written[text])
		if err != nil || !ok {
			return err // FromObject names a wrong class
		}
		for _, pattern := range patterns {
			if other, twice := qos.Parse(meant[pattern]); !twice || class < other {
				meant[pattern] = written[text]
			}
		}
	}
	if !maps.Equal(meant, written) {
		o[key], _ = json.Marshal(meant) // strings always encode
	}
	return nil
}
