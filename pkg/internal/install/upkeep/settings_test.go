package upkeep

import (
	"net/netip"
	"os"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

func TestSettingsAsEditorsSaveThem(t *testing.T) {
	const clean = "{\n  \"workers\": 3\n}\n"
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	f := newFixture(t)
	f.must(err)
	f.SettingsFile = f.path("settings")
	f.write("10-net.conflist", network("net"))
	installed := func(settings string) string {
		f.write("settings", settings)
		if err := f.Sync(t.Context()); err != nil {
			return err.Error()
		}
		data, err := os.ReadFile(f.path(ours))
		f.must(err)
		return string(data)
	}
	want := installed(clean)
	for _, same := range []string{"\ufeff" + clean, utf16, strings.ReplaceAll(clean, "\n", "\r\n"), `{"Worker ": 3}`, `{"workers": 3, "workers": 3}`} {
		if installed("{}") == want || installed(same) != want {
			t.Errorf("%q gives %s", same, installed(same))
		}
	}
	for settings, words := range map[string]string{
		"":                             "or {} for no settings",
		"{\n\"workers\": 3,\n}":        "line 2: a stray comma",
		"{\n// more\n\"workers\": 3}":  "line 2: a comment",
		"{“workers”: 3}":               "U+201C",
		`{"workers": 3, "workers": 4}`: `"workers" is there twice`,
		`{"tenants": [{"id": 1, "namespaces": ["a"]}]}`:          `"tenants" isolates nothing`,
		`{"delegates": [{"type": "sluice-ovs", "tenants": []}]}`: "would not be used",
	} {
		if got := installed(settings); !strings.Contains(got, words) {
			t.Errorf("%q gives %s, want %q", settings, got, words)
		}
		f.wraps("net")
	}
}

func TestMistakesInTheOVSSettingsAreNamed(t *testing.T) {
	f := newFixture(t)
	f.OVSFile = f.path("settings")
	f.Subnets = func() ([]netip.Prefix, error) { return []netip.Prefix{netip.MustParsePrefix("10.1.0.0/24")}, nil }
	for settings, words := range map[string]string{
		`{"subnet": "10.2.0.0/24"}`: `has "subnet"`,
		`{"tenants": [{"id": 1, "namespaces": ["a"], "namespaces": ["b"]}]}`: `"tenants[0].namespaces" is there twice`,
		"\ufeff" + `{"tenant": [{"id": 1, "namespaces": ["a_b"]}]}`:          `"a_b"`,
		`{"sluice-ovs": {"tenants": [{"id": 1, "namespaces": ["a"]}]}}`:      `"sluice-ovs.tenants"`,
	} {
		f.write("settings", settings)
		if err := f.Sync(t.Context()); err == nil || !strings.Contains(err.Error(), words) {
			t.Errorf("%q gives %v, want %q", settings, err, words)
		}
	}
}
