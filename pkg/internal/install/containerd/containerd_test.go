package containerd

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func TestRead(t *testing.T) {
	const (
		v2      = "version = 2\n[plugins.\"io.containerd.grpc.v1.cri\".cni]\n"
		v3      = "version = 3\n[plugins.'io.containerd.cri.v1.runtime'.cni]\n"
		handler = "[plugins.'io.containerd.cri.v1.runtime'.containerd.runtimes.kata]\n"
	)
	for _, tc := range []struct {
		config, imported string
		want             []int
	}{
		{"", "", []int{1}},
		{"[plugins.cri.cni]\nmax_conf_num = 2", "", []int{2}},
		{v2 + "  max_conf_num = 2 # two\r\n", "", []int{2}},
		{"\ufeff" + v2 + "# max_conf_num = 2", "", []int{1}},
		{v3 + "max_conf_num = 0\nconf_dir = '/etc/cni/net.d/'", "", []int{All}},
		{v3 + "max_conf_num = 2\nconf_dir = '/elsewhere'", "", nil},
		{"disabled_plugins = ['cri']\n" + v2 + "max_conf_num = 2", "", nil},
		{"imports = ['*.toml']\n" + v3 + "max_conf_num = 1", v3 + "max_conf_num = 3", []int{3}},
		{"imports = ['more.toml']\n" + v3 + "max_conf_num = 2", v3 + "bin_dirs = ['/a']", []int{2}},
		{v3 + "conf_dir = '/elsewhere'\n" + handler + "cni_conf_dir = '/etc/cni/net.d'\ncni_max_conf_num = 4", "", []int{4}},
	} {
		dir := t.TempDir()
		for name, text := range map[string]string{"config.toml": tc.config, "more.toml": tc.imported} {
			if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o644); err != nil {
				t.Fatal(err)
			}
		}
		found, err := read(filepath.Join(dir, "config.toml"), "/etc/cni/net.d")
		var got []int
		for _, s := range found {
			got = append(got, s.MaxConfNum)
		}
		if diff := cmp.Diff(tc.want, got); err != nil || diff != "" {
			t.Errorf("%q: %v (-want +got):\n%s", tc.config, err, diff)
		}
	}
}

func TestADamagedConfigIsNamed(t *testing.T) {
	path := filepath.Join(t.TempDir(), "config.toml")
	if err := os.WriteFile(path, []byte("version = 2\n[plugins"), 0o644); err != nil {
		t.Fatal(err)
	}
	if _, err := read(path, "/etc/cni/net.d"); err == nil || !strings.Contains(err.Error(), path) || !strings.Contains(err.Error(), "line 2") {
		t.Errorf("got %v", err)
	}
}
