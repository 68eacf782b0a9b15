package wrapper_test

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
)

// files lists all that is on the node's own disks, but for the test's.
func (n *testNode) files() (paths []string) {
	n.t.Helper()
	for _, top := range []string{"/run", "/var/lib", "/var/log"} {
		n.must(filepath.WalkDir(n.Path(top), func(path string, entry fs.DirEntry, err error) error {
			path = strings.TrimPrefix(path, n.Path("/"))
			if err == nil && !entry.IsDir() && !slices.Contains([]string{script.Dir, "/run/netns"}, filepath.Dir(path)) {
				paths = append(paths, path)
			}
			return err
		}))
	}
	return paths
}

func TestABadConfigIsRefusedBeforeAnythingIsTouched(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, good := n.sandbox("pod"), wrap(nil, puppet("a", nil))
	second := func(d any) []any { return []any{puppet("a", nil), d} }
	calls := 0
	for _, tc := range []struct {
		key    string
		values []any
	}{
		{"name", []any{nil, "", 7}},
		{"cniVersion", []any{1.1}},
		{"delegates", []any{nil, []any{}, "bridge", object{"type": "bridge"}, second("bridge"), second(nil), second(object{})}},
		{"delegates", []any{second(object{"type": 1}), second(object{"type": "../puppet"}), second(object{"type": "x", "capabilities": []any{}})}},
		{"capabilities", []any{[]any{"portMappings"}, object{"portMappings": "true"}}},
		{"runtimeConfig", []any{"none"}},
		{"workers", []any{0, -1, 1.5, "4", 4097, 1e30}},
		{"pace", []any{"on", "", false, 2}},
		{"maxStarting", []any{0, -1, 1.5, 4097}},
		{"queueTimeout", []any{60, "60", "0s", "-1s", "soon"}},
		{"delegateTimeout", []any{true, "25h"}},
		{"deleteTimeout", []any{""}},
		{"runDir", []any{"", "run/sluice", "/", "/run/\x00", 1}},
		{"logFile", []any{"timing.jsonl", false}},
		{"logMaxBytes", []any{0, "10MiB"}},
		{"logMaxFiles", []any{0, 1001}},
		{"criticalNamespaces", []any{"kube-system", []any{1}, []any{"a["}}},
		{"maxClass", []any{[]any{}, object{"a": "gold"}, object{"a[": "burstable"}, object{"a": 1}}},
	} {
		for _, value := range tc.values {
			command := []string{"ADD", "CHECK"}[calls%2] // DEL and GC go on, so that pods stay deletable
			n.start(command, s, with(good, object{tc.key: value})).failsWith(7, `"`+tc.key)
			calls++
		}
	}
	whole := string(marshal(good))
	for _, text := range []string{"", "workers: 4", "[]", "null", `"sluice"`, whole[:len(whole)-1], whole + whole, strings.Repeat("[", 1<<20)} {
		n.startRaw("ADD", s, []byte(text)).failsWith(6, "JSON")
		calls++
	}

	n.wantRuns()
	if diff := cmp.Diff([]string{logFile}, n.files()); diff != "" {
		t.Errorf("the node's files (-want +got):\n%s", diff)
	}
	if got := len(n.Records()); got != calls {
		t.Errorf("%d calls left %d records", calls, got)
	}
}

func TestBadVariablesAndVersionsAreNamed(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, good := n.sandbox("pod"), wrap(nil, puppet("a", nil))
	for _, name := range []string{"CNI_CONTAINERID", "CNI_NETNS", "CNI_IFNAME", "CNI_PATH"} {
		n.start("ADD", sandbox{id: s.id, netns: s.netns, env: []string{name + "="}}, good).failsWith(4, name)
	}
	n.start("add", s, good).failsWith(4, "CNI_COMMAND")
	for command, version := range map[string]string{"ADD": "0.2.0", "DEL": "2.0.0", "CHECK": "0.3.1", "GC": "1.0.0", "STATUS": ""} {
		n.start(command, s, with(good, object{"cniVersion": version})).failsWith(1, "cniVersion", "1.1.0")
	}
	n.wantRuns()
}

func TestTheNodesOwnNamespaceIsRefused(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	config := wrap(nil, puppet("a", nil))
	n.write("/run/host", nil)
	n.Must("mount", "--bind", "/proc/1/ns/net", "/run/host")
	for _, path := range []string{"/proc/self/ns/net", "/proc/1/ns/net", "/run/host"} {
		for _, command := range []string{"ADD", "CHECK", "DEL"} {
			n.start(command, sandbox{id: "pod", netns: path}, config).failsWith(8, "CNI_NETNS")
		}
	}
	n.wantRuns()
	n.start("ADD", sandbox{id: "pod", netns: "/run/host", env: []string{"CNI_NETNS_OVERRIDE=TRUE"}}, config).succeeds()
}

func TestOddNamesStayText(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	netns := n.sandbox("pod").netns
	odd := []string{
		"../../var/lib/escaped", "/run/escaped", "..", "a\nb\r\n", `"},{"v":2`, "\x1b[2J\u2028", "$(touch /run/escaped)", "%s%n", "a=b", "ポッド",
		"\xff\xfe", strings.Repeat("é", 20000),
	}
	for _, name := range odd {
		s := sandbox{id: name, netns: netns, namespace: name, ifName: name}
		n.start("ADD", s, wrap(object{"name": name}, puppet("a", nil))).succeeds()
	}
	for _, args := range []string{"", ";;;", "=", "K8S_POD_NAME", "K8S_POD_NAME==;=;\n"} {
		n.start("DEL", sandbox{id: "pod", env: []string{"CNI_ARGS=" + args}}, wrap(nil, puppet("a", nil))).succeeds()
		if runs := n.begun(); !slices.Contains(runs[len(runs)-1].Env, "CNI_ARGS="+args) {
			t.Errorf("the delegate did not get CNI_ARGS=%q", args)
		}
	}

	want := []string{runDir + "/calls.v1", runDir + "/profiles.v1", runDir + "/queue.v1", runDir + "/sandboxes.v1", logFile}
	if diff := cmp.Diff(want, n.files()); diff != "" {
		t.Errorf("the node's files (-want +got):\n%s", diff)
	}
	records := n.Records()
	if len(records) != len(odd)+5 {
		t.Fatalf("%d calls left %d records", len(odd)+5, len(records))
	}
	for i, name := range odd[:10] {
		if r := records[i]; r.ContainerID != name || r.PodName != name || r.PodNamespace != name || r.Network != name {
			t.Errorf("%q was recorded as %+v", name, r)
		}
	}
	if long := marshal(records[11]); len(long) > 2048 {
		t.Errorf("long names made a record of %d bytes", len(long))
	}
}

func TestSizeLimits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.sandbox("pod")
	padded := func(size int) []byte {
		config := func(pad string) []byte { return marshal(wrap(nil, with(puppet("a", nil), object{"pad": pad}))) }
		return config(strings.Repeat("x", size-len(config(""))))
	}
	n.startRaw("ADD", s, padded(4<<20+1)).failsWith(7, "4 MiB")
	n.wantRuns()
	n.startRaw("ADD", s, padded(4<<20)).succeeds()

	prints := func(size int) object {
		return wrap(nil, shell("ADD", fmt.Sprintf(`printf '{}%%%ds' ''`, size-2)))
	}
	n.start("ADD", s, prints(1<<20)).succeeds()
	n.start("ADD", s, prints(1<<20+1)).failsWith(999, `"puppet"`, "1 MiB")
	n.start("ADD", s, wrap(nil, shell("ADD", "yes; sleep 1000"))).failsWith(999, `"puppet"`, "1 MiB")

	chatty := n.start("ADD", s, wrap(nil, shell("ADD", "yes | head -c 20000000 >&2; echo {}")))
	if chatty.succeeds(); chatty.stderr.Len() != 64<<10 {
		t.Errorf("%d bytes of standard error were passed on, want 64 KiB", chatty.stderr.Len())
	}
	n.start("ADD", s, wrap(object{"delegateTimeout": "1s"}, shell("ADD", "yes >&2"))).failsWith(11, "delegateTimeout")
}

func TestWhateverADelegatePrintsWePrintOneObject(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.sandbox("pod")
	for _, text := range []string{
		`true`, `echo hello`, `echo '{}{}'`, `echo '[]'`, `echo '{"ips":'`, `echo debug; echo '{}'`, `printf '\377\0\33'`,
		`echo '{"ips":[{"address":"nowhere"}]}'`, `echo '{"cniVersion":"9.9.9"}'`,
		`exit 3`, `echo oops; exit 1`, `echo oops >&2; exit 1`, `echo '{}'; exit 1`, `echo '{"code":"7"}'; exit 1`,
		`echo '{"code":-1}'; exit 1`, `echo '{}'; kill -9 $$`, `exec >&- 2>&-; exit 1`,
	} {
		c := n.start("ADD", s, wrap(nil, shell("ADD", text)))
		c.name = text
		c.failsWith(999, `delegate "puppet"`)
	}
	for _, text := range []string{`echo null`, `printf '\n {\n"dns":\n{}}\n\n'`, `echo noise >&2; echo '{"cniVersion":7}'`} {
		c := n.start("ADD", s, wrap(nil, shell("ADD", text)))
		var result struct{ CNIVersion string }
		if c.succeeds(); json.Unmarshal(c.stdout.Bytes(), &result) != nil || result.CNIVersion != "1.1.0" {
			t.Errorf("after %s we printed %q", text, &c.stdout)
		}
	}
	for _, command := range []string{"DEL", "CHECK", "GC", "STATUS"} {
		c := n.start(command, s, wrap(nil, shell(command, "echo all done")))
		if c.succeeds(); c.stdout.Len() > 0 {
			t.Errorf("%s printed %q", command, &c.stdout)
		}
	}
}
