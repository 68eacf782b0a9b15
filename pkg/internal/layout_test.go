// Package internal_test holds the rules on which package may import which. A rule
// covers what a package imports through others too, and does not cover its tests.
package internal_test

import (
	"errors"
	"go/build"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
)

const module = "github.com/sluice-cni/sluice/"

// groups are the folders of pkg/internal.
var groups = []string{"bench", "cni", "droplog", "install", "kube", "meta", "ovs", "sys", "timinglog"}

// A rule keeps the packages under from away from those under to. Paths are relative
// to the module, or else whole.
type rule struct {
	from, to   string
	exceptFrom string
	exceptTo   []string
	why        string
}

const in = "pkg/internal/"

var plainData = []string{in + "ovs/model", in + "ovs/wire", in + "sys"}

var belowSite = []string{
	in + "ovs/bridge", in + "ovs/config", in + "ovs/description", in + "ovs/firewall", in + "ovs/hostfirewall", in + "ovs/ipam",
	in + "ovs/links", in + "ovs/model", in + "ovs/pipeline", in + "ovs/state", in + "ovs/wire", in + "ovs/wireguard",
}

var rules = []rule{
	{from: in + "sys", to: "pkg", exceptTo: []string{in + "sys"}, why: "sys knows nothing of Sluice"},
	{from: in + "ovs/wire", to: "pkg", exceptTo: []string{in + "ovs/wire"}, why: "the protocols know nothing of Sluice"},
	{from: in + "meta", to: in + "ovs", why: "only pkg/wrapper joins the meta-plugin and the network"},
	{from: in + "ovs", to: in + "meta", why: "only pkg/wrapper joins the meta-plugin and the network"},
	{from: in + "ovs/links", to: "pkg", exceptTo: plainData, why: "it takes plain data, and knows no store, request or config"},
	{from: in + "ovs/firewall", to: "pkg", exceptTo: plainData, why: "it takes plain data, and knows no store, request or config"},
	{from: in + "ovs/wireguard", to: "pkg", exceptTo: append(plainData, in+"ovs/links"), why: "it takes plain data, and knows no store, request or config"},
	{from: in + "ovs/hostfirewall", to: "pkg", why: "it takes plain data, and knows no store, request or config"},
	{from: in + "ovs/pipeline", to: "pkg", exceptTo: plainData, why: "it takes plain data, and knows no store, request or config"},
	{from: in + "ovs/policy", to: "pkg", exceptTo: []string{in + "ovs/model", in + "sys"}, why: "the compiler knows neither the API server nor OpenFlow"},
	{from: in + "ovs/site", to: in + "ovs", exceptTo: belowSite, why: "a site knows nothing of the work that is done on it"},
	{from: in + "ovs/cluster", to: in + "ovs", exceptTo: append(belowSite, in+"ovs/site"), why: "inputs do not apply themselves"},
	{from: in + "ovs/reconcile", to: in + "ovs/verbs", why: "a repair knows of no CNI request"},
	{from: in + "ovs/trace", to: in + "ovs/verbs", why: "a trace changes nothing"},
	{from: "pkg/agent", to: in + "ovs/verbs", why: "the agent makes no CNI call"},
	{from: in + "kube/policies", to: in + "ovs/site", why: "what comes from Kubernetes reaches the node only through the reconciler"},
	{from: in + "ovs/verbs", to: "k8s.io", why: "the plugins start once a pod, and must stay small"},
	{from: "pkg/internal", exceptFrom: in + "kube", to: "k8s.io/client-go", why: "no CNI call may need the API server"},
	{from: "pkg/agent/internal/metrics", to: in + "ovs/site", why: "the metrics are given plain data"},
	{from: in + "kube/nodes", to: in + "ovs/config", why: "peers are plain data"},
}

func under(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }

func (r rule) allows(pkg string) bool {
	return slices.ContainsFunc(r.exceptTo, func(dir string) bool { return under(pkg, dir) })
}

// A graph has the imports of each of our packages.
type graph map[string][]string

// breaches returns each chain of imports that breaks the rule.
func (r rule) breaches(g graph) (chains []string) {
	for _, start := range slices.Sorted(maps.Keys(g)) {
		if !under(start, r.from) || under(start, r.exceptFrom) {
			continue
		}
		seen := map[string]bool{start: true}
		var visit func(pkg, chain string)
		visit = func(pkg, chain string) {
			for _, next := range g[pkg] {
				switch {
				case seen[next]:
				case under(next, r.to) && !r.allows(next):
					chains = append(chains, chain+" -> "+next)
				default:
					seen[next] = true
					visit(next, chain+" -> "+next)
				}
			}
		}
		visit(start, start)
	}
	return chains
}

func load(t *testing.T) graph {
	t.Helper()
	const root = "../.."
	g := graph{}
	err := fs.WalkDir(os.DirFS(root), "pkg", func(path string, entry fs.DirEntry, err error) error {
		if err != nil || !entry.IsDir() {
			return err
		}
		pkg, err := build.ImportDir(filepath.Join(root, path), 0)
		if _, empty := errors.AsType[*build.NoGoError](err); empty {
			return nil
		}
		g[path] = nil
		for _, imported := range pkg.Imports {
			g[path] = append(g[path], strings.TrimPrefix(imported, module))
		}
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return g
}

func TestImports(t *testing.T) {
	g := load(t)
	for _, r := range rules {
		for _, chain := range r.breaches(g) {
			t.Errorf("%s, but %s", chain, r.why)
		}
	}
}

// A rule whose package has been moved or renamed would pass for ever.
func TestEachRuleCanFail(t *testing.T) {
	for _, r := range rules {
		g := load(t)
		all := slices.Sorted(maps.Keys(g))
		imported := slices.Concat(slices.Collect(maps.Values(g))...)
		slices.Sort(imported)
		from := slices.IndexFunc(all, func(pkg string) bool { return under(pkg, r.from) })
		to := slices.IndexFunc(imported, func(pkg string) bool { return under(pkg, r.to) && !r.allows(pkg) && !under(pkg, r.from) })
		if from < 0 || to < 0 {
			t.Fatalf("no package is under %s, or none under %s is imported", r.from, r.to)
		}
		g[all[from]] = append(g[all[from]], "between")
		g["between"] = imported[to : to+1]
		if !slices.Contains(r.breaches(g), all[from]+" -> between -> "+imported[to]) {
			t.Errorf("%s may import %s through another package", all[from], imported[to])
		}
	}
}

func TestEachGroupIsKnownAndDocumented(t *testing.T) {
	entries, err := os.ReadDir(".")
	if err != nil {
		t.Fatal(err)
	}
	for _, entry := range entries {
		if entry.IsDir() && !slices.Contains(groups, entry.Name()) {
			t.Errorf("pkg/internal/%s is not one of the groups %q: put it in the one whose role it has", entry.Name(), groups)
		}
	}
	for _, group := range groups {
		if doc, err := os.ReadFile(filepath.Join(group, "doc.go")); err != nil || !strings.Contains(strings.ToLower(string(doc)), "lock") {
			t.Errorf("%s needs a doc.go that gives its idea and its lock order: %v", group, err)
		}
	}
}
