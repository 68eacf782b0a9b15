package conflist

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/google/go-cmp/cmp"
)

const list = `{
  "cniVersion": "1.0.0",
  "name": "net",
  "plugins": [{"type": "bridge", "mtu": 1400}]
}`

func folder(t *testing.T, files map[string]string) string {
	t.Helper()
	dir := t.TempDir()
	for name, text := range files {
		path := filepath.Join(dir, name)
		if err := errors.Join(os.MkdirAll(filepath.Dir(path), 0o755), os.WriteFile(path, []byte(text), 0o644)); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func load(t *testing.T, name, text string) (*List, error) {
	t.Helper()
	return Load(filepath.Join(folder(t, map[string]string{name: text}), name))
}

func TestDamage(t *testing.T) {
	for _, tc := range []struct {
		name, text string
		line       int
		words      string
	}{
		{"a.conflist", "\ufeff" + list, 1, "byte-order mark"},
		{"a.conflist", "\xff\xfe{\x00", 1, "UTF-8"},
		{"a.conflist", strings.Replace(list, "}]\n", "}],\r\n\r\n", 1), 4, "stray comma"},
		{"a.conflist", strings.Replace(list, `"net",`, `"net",,`, 1), 3, "','"},
		{"a.conflist", strings.Replace(list, `"net"`, `“net”`, 1), 3, "U+201C"},
		{"a.conflist", list + "\n}", 6, "after top-level value"},
		{"a.conflist", "null", 0, "not a JSON object"},
		{"a.conflist", `{"name": "net", "type": "bridge"}`, 0, "goes in a .conf"},
		{"a.conflist", `{"name": "net", "plugins": [{}]}`, 0, "missing 'type'"},
		{"a.conf", list, 0, "ends in .conflist"},
	} {
		_, err := load(t, tc.name, tc.text)
		damage, ok := errors.AsType[*DamagedError](err)
		if !ok || damage.Line != tc.line || !strings.Contains(err.Error(), tc.words) || errors.Is(err, ErrIncomplete) {
			t.Errorf("%q: got %v, want %q on line %d", tc.text, err, tc.words, tc.line)
		}
	}
}

func TestEveryTruncationIsIncomplete(t *testing.T) {
	for n := range len(list) {
		if _, err := load(t, "a.conflist", list[:n]); !errors.Is(err, ErrIncomplete) {
			t.Errorf("%q: got %v", list[:n], err)
		}
	}
}

func TestDamagedDropInIsNamed(t *testing.T) {
	dir := folder(t, map[string]string{"a.conflist": list, "net/b.conf": "\n{,}"})
	if _, err := Load(filepath.Join(dir, "a.conflist")); err == nil || !strings.Contains(err.Error(), "net/b.conf, line 2") {
		t.Errorf("got %v", err)
	}
}

func TestDigest(t *testing.T) {
	digest := func(text string) string {
		l, err := load(t, "a.conflist", text)
		if err != nil {
			t.Fatal(err)
		}
		return l.Digest()
	}
	if digest(list) != digest(strings.NewReplacer("\n", "\r\n", " ", "\t").Replace(list)) {
		t.Error("white space changes the digest")
	}
	for _, word := range []string{"1400", "1.0.0", "net"} {
		if digest(list) == digest(strings.Replace(list, word, word+"1", 1)) {
			t.Errorf("changing %s leaves the digest", word)
		}
	}
}

func TestFolder(t *testing.T) {
	const (
		ours   = `{"name": "net", "sluiceInstall": {"v": 1}, "plugins": [{"type": "sluice", "delegates": [{"type": "sluice-ovs", "mtu": 9000}]}]}`
		multus = `{"name": "m", "type": "multus"}`
	)
	for _, tc := range []struct {
		files map[string]string
		want  string // picked, ours, source, Multus
	}{
		{map[string]string{"notes.txt": list, ".a.conflist123": list, "a.conf/b.conf": multus}, "- - - -"},
		{map[string]string{"9.conflist": list, "10.conflist": list}, "10.conflist - 10.conflist -"},
		{map[string]string{"1-sluice.conflist": ours, "2.json": "{", "3.conflist": list}, "1-sluice.conflist 1-sluice.conflist 2.json -"},
		{map[string]string{"1-copy.conflist": ours, "3.conflist": list}, "1-copy.conflist - 1-copy.conflist -"},
		{map[string]string{"1.conf": multus, "2-sluice.conflist": ours, "3.conflist": list}, "1.conf 2-sluice.conflist 3.conflist 1.conf"},
		{map[string]string{"1.conflist": list, "2.conf": multus}, "1.conflist - 1.conflist -"},
		{map[string]string{"0-sluice.conflist": ours[:60]}, "0-sluice.conflist 0-sluice.conflist - -"},
		{map[string]string{"0-sluice.conflist": list[:60]}, "0-sluice.conflist - 0-sluice.conflist -"},
	} {
		f, err := Read(folder(t, tc.files))
		if err != nil {
			t.Fatal(err)
		}
		got := []string{"-", "-", "-", "-"}
		for i, file := range []*File{f.Picked(), f.Ours(), f.Source(), f.Multus()} {
			if file != nil {
				got[i] = file.Name()
			}
		}
		if diff := cmp.Diff(strings.Fields(tc.want), got); diff != "" {
			t.Errorf("%v:\n%s", tc.files, diff)
		}
		if file := f.Sluice(); file != nil && file.Err == nil && !strings.Contains(string(file.List.OVS()), "9000") {
			t.Errorf("the OVS entry is %s", file.List.OVS())
		}
	}
}

func TestNames(t *testing.T) {
	for config, want := range map[string]bool{
		`{"type": "flannel", "delegate": {"Type": "sluice"}}`: true,
		`{"n": 1e999, "plugins": [{"type": "sluice"}]}`:       true,
		`{"type": "bridge", "name": "sluice"}`:                false,
		`{"type": "sluice-fork"}`:                             false,
	} {
		if got := Names([]byte(config), "sluice"); got != want {
			t.Errorf("%s: got %v", config, got)
		}
	}
}

// Whatever Load accepts, runtimes must read as the same chain.
func FuzzLoad(f *testing.F) {
	for _, seed := range []string{list, "\ufeff" + list, list[:30], `{"name": "a", "plugins": [{"type": "a"}], "plugins": [{"Type": "b"}]}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		l, err := load(t, "a.conflist", text)
		if err != nil {
			return
		}
		want, err := libcni.NetworkConfFromFile(l.Path)
		if err != nil || want.Name != l.Name || len(want.Plugins) != len(l.Plugins) || want.Plugins[0].Network.Type != l.Plugins[0].Type {
			t.Errorf("got %+v, but libcni has %+v, %v", l, want, err)
		}
	})
}
