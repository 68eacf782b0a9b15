package ovs_test

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// install runs sluicectl install --ovs on the agent's folder, and returns the site with the config that it wrote.
func (a *agent) install(args ...string) *site {
	t := a.site.t
	t.Helper()
	_ = os.Remove(filepath.Join(a.confDir, "10-pods.conflist"))
	if out, err := a.ctl(append([]string{"install", "--ovs", "--datapath", datapath}, args...)...); err != nil {
		t.Fatalf("%v: %s", err, out)
	}
	files, err := filepath.Glob(filepath.Join(a.confDir, "*.conflist"))
	must(t, err)
	text, err := os.ReadFile(files[0])
	must(t, err)
	next := *a.site
	next.conflist = string(text)
	return next.using(rig.BinDir())
}

// flatMembers returns pods of two tenants to be, and a global one.
func (s *site) flatMembers() []member {
	return []member{s.member("shop", global), s.member("bank", global), s.member("default", global)}
}

func isolated(members []member) []member {
	return append([]member{{members[0].Pod, "shop", members[0].ear}, {members[1].Pod, "bank", members[1].ear}}, members[2:]...)
}

func TestHeldADDBringsNoOlderConfigBack(t *testing.T) {
	t.Parallel()
	const holder = `{"type": "puppet", "on": {"ADD": {"hold": true}}}`
	for name, chain := range map[string]func(s *site) string{
		"wrapped":   func(s *site) string { return `{"type": "sluice", "delegates": [` + holder + "," + s.entry(nil) + `]}` },
		"unwrapped": func(s *site) string { return holder + "," + s.entry(nil) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			flat := newSite(t, nil)
			members := flat.flatMembers()
			late, done := flat.Pod("shop", "late"), make(chan error, 1)
			e := overhear(t, late)
			flat.sh("mkdir -p %s; touch %s", script.Dir, script.History)
			go func() { done <- flat.with(chain(flat)).Add(rig.Context(t), late) }()
			rig.Eventually(t, "the ADD to be held", func() error {
				if history, _ := os.ReadFile(flat.Path(script.History)); !strings.Contains(string(history), "late") {
					return errors.New("it has not begun")
				}
				return nil
			})

			flat.wrapped(keys{"tenants": tenants}).MustAdd("shop", "newer")
			flat.sh("touch %s", script.AllGo)
			must(t, <-done)
			checkPolicy(t, append(isolated(members), member{late, "shop", e}), direct)

			// A call that begins now with the older config is going back on purpose.
			flat.MustAdd("shop", "back")
			checkPolicy(t, members, direct)
		})
	}
}

// Multus keeps the config that it found when it started.
func TestKeptCopyBringsNoOlderConfigBack(t *testing.T) {
	t.Parallel()
	t.Run("under the agent", func(t *testing.T) {
		t.Parallel()
		copied := newSite(t, nil)
		members, a := copied.flatMembers(), copied.startAgent()
		a.configure(copied.wrapped(keys{"tenants": tenants}))
		copied.awaitTenants()
		for _, namespace := range []string{"shop-a", "shop-b"} {
			m := copied.member(namespace, "shop")
			a.stop() // so that it hides nothing, and the second ADD is made without it
			checkPolicy(t, append(isolated(members), m), direct)
			copied.check(m.Pod)
		}

		a.configure(copied)
		copied.MustAdd("shop", "back")
		checkPolicy(t, members, direct)
	})
	t.Run("after an install", func(t *testing.T) {
		t.Parallel()
		a := newSite(t, nil).newAgent()
		copied := a.install("--subnet", "10.128.1.0/24,fd00:128:1::/64")
		members := copied.flatMembers()
		a.install("--ovs-set", "tenants="+tenants)
		checkPolicy(t, isolated(members), direct)
		copied.sh("rm -r /run/sluice-ovs") // OVSDB knows too
		checkPolicy(t, append(isolated(members), copied.member("shop-a", "shop")), direct)

		a.install("--ovs-set", "tenants=null")
		checkPolicy(t, members, direct)

		// A file that sorts first takes over from the installed one.
		byHand := copied.wrapped(keys{"tenants": tenants})
		byHand.conflist = strings.Replace(byHand.conflist, `"pods"`, strconv.Quote(copied.List.Name), 1)
		must(t, os.WriteFile(filepath.Join(a.confDir, "00-a.conflist"), []byte(byHand.conflist), 0o600))
		checkPolicy(t, append(isolated(members), byHand.using(rig.BinDir()).member("shop-b", "shop")), direct)
	})
	t.Run("under an agent whose file the call cannot see", func(t *testing.T) {
		t.Parallel()
		copied := newSite(t, nil)
		members, a := copied.flatMembers(), copied.wrapped(keys{"tenants": tenants}).startAgent()
		copied.awaitTenants()
		a.awaitMetric("sluice_ovs_healthy 1")
		a.configure(&site{t: t, conflist: "{"}) // the agent keeps its last good config
		repairs := copied.repairs()
		checkPolicy(t, append(isolated(members), copied.member("shop-a", "shop")), direct)
		if copied.repairs() != repairs {
			t.Error("the ADD set the bridge up anew")
		}
	})
}

func (s *site) awaitTenants() {
	s.t.Helper()
	rig.Eventually(s.t, "the new config", func() error {
		if !strings.Contains(s.Must("ovs-ofctl", "dump-flows", "sluice0", "table=40"), "priority=80") || s.repairWanted() {
			return errors.New("the bridge has the old one")
		}
		return nil
	})
}
