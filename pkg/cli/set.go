package cli

import (
	"encoding/json"
	"slices"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	metaconfig "github.com/sluice-cni/sluice/pkg/internal/meta/config"
)

// parseKeys reads the KEY=VALUE pairs of --set or --ovs-set. Nothing depends on a
// command line being accepted, so a key that is not exactly one of known is refused.
func parseKeys(flag string, pairs []string, known configkey.Schema) (cni.Object, error) {
	keys := cni.Object{}
	for _, pair := range pairs {
		name, text, ok := strings.Cut(pair, "=")
		// A value that came from $(cat FILE) may start with a byte-order mark.
		name, text = strings.TrimSpace(name), strings.TrimSpace(strings.TrimPrefix(text, "\ufeff"))
		i := slices.Index(known.Names(), name)
		if !ok || i < 0 {
			return nil, usagef("%s is %.80q: use KEY=VALUE with one of the keys %s%s", flag, pair, strings.Join(known.Names(), ", "), suggestKey(name))
		}
		value := json.RawMessage(text)
		switch {
		case json.Valid(value):
		case text == "":
			return nil, usagef("%s %s has no value: give one, or null for the default", flag, pair)
		case strings.HasPrefix(text, "[") || strings.HasPrefix(text, "{"):
			return nil, usagef("%s %.200s is not valid JSON: quote it for the shell, as in %s='[\"a\", \"b\"]'", flag, pair, name)
		case slices.ContainsFunc(known, func(k configkey.Key) bool { return strings.Contains(text, k.Name+"=") }):
			return nil, usagef("%s %s holds more than one key: repeat %s for each", flag, pair, flag)
		case known[i].Kind == configkey.List && len(configkey.Split(text)) > 0:
			value, _ = json.Marshal(configkey.Split(text)) // strings always encode
		default:
			value = cni.Quote(text)
		}
		if err := setKey(keys, name, value); err != nil {
			return nil, err
		}
	}
	return keys, nil
}

// setKey lets the last of two plain values win, as flags do. With two lists it
// refuses, since whoever gives two expects them to add up.
func setKey(keys cni.Object, name string, value json.RawMessage) error {
	kind := configkey.KindOf(value)
	if keys.Has(name) && (kind == configkey.List || kind == configkey.Object) && !configkey.Equal(keys[name], value) {
		return usagef("%s is given twice, and only the last would count: give it once, with all of its items", name)
	}
	keys[name] = value
	return nil
}

// suggestKey ends the error for a key that is not known.
func suggestKey(name string) string {
	for flag, schema := range map[string]configkey.Schema{"--set": metaconfig.Settings, "--ovs --ovs-set": configkey.OVS} {
		if key, match := schema.Find(name, json.RawMessage("null")); match == configkey.Same {
			return ".\nDid you mean " + flag + " " + key.Name + "=VALUE?"
		}
	}
	return ""
}
