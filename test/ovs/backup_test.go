package ovs_test

import (
	"net/netip"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/pkg/node"
	"github.com/sluice-cni/sluice/test/internal/rig"
)

// These are about a state folder that is wrong, and looks right.

func TestOldCopyOfTheStateFolderGivesNoAddressTwice(t *testing.T) {
	t.Parallel()
	for name, restore := range map[string]string{
		"in place of the folder": "rm -r /run/sluice-ovs; cp -a /run/copy /run/sluice-ovs",
		"over its files":         "cp -a /run/copy/. /run/sluice-ovs",
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSite(t, nil)
			first := s.MustAdd("shop", "first")
			s.sh("cp -a /run/sluice-ovs /run/copy")
			forgotten, next := s.MustAdd("shop", "forgotten"), s.Pod("shop", "next")
			nextEar, forgottenEar := overhear(t, next), overhear(t, forgotten)
			keepSending(t, first, forgotten.Addr(v4), "stream")
			s.sh("%s", restore)

			if s.add(next).Addr(v4) == forgotten.Addr(v4) {
				t.Fatalf("two pods have %s", next.Addr(v4))
			}
			forgottenEar.await(probe(t, next, forgotten.Addr(v6), "greeting")...)
			if n := nextEar.count("stream"); n > 0 {
				t.Errorf("the new pod got %d of the other's packets", n)
			}
			s.check(first, forgotten, next)
			s.newAgent().wantStatus(true, "as it should be")
		})
	}
}

func TestOldCopyOfThePoliciesOpensNoPod(t *testing.T) {
	t.Parallel()
	c := startKube(t, keys{})
	s, a := c.sites[0], c.agents[0]
	web, db, open := c.run(1, "shop", "web", ""), c.run(1, "bank", "db", ""), c.run(1, "zoo", "open", "")
	c.sync()
	s.sh("cp -a %s/policies.v1 /run/copy", stateDir)
	c.policy("bank", "closed", denyAll)
	c.sync()

	// The agent is still there, but the repair is an ADD's.
	a.signal(unix.SIGSTOP)
	s.sh("cp -a /run/copy %s/policies.v1; rm %[1]s/slots.v1", stateDir)
	s.MustAdd("zoo", "repairer")
	c.trial().between(web, db, echoPort, false).between(web, open, echoPort, true).check()
	a.wantStatus(false, "copy of the policies")
	a.signal(unix.SIGCONT)
	a.awaitLog("copy of the policies")
	a.wantStatus(true, "as it should be")
}

func TestDamagedPoliciesGiveWayToTheAgentsCopy(t *testing.T) {
	t.Parallel()
	c := newKube(t, keys{})
	s, a := c.sites[0], c.agents[0]
	web, db, open := c.run(1, "shop", "web", ""), c.run(1, "bank", "db", ""), c.run(1, "zoo", "open", "")
	c.policy("bank", "closed", denyAll)
	c.startAgents()
	damage := func() {
		file := s.Path(stateDir + "/policies.v1")
		info, err := os.Stat(file)
		must(t, err)
		s.sh("printf X | dd of=%s/policies.v1 bs=1 seek=100 conv=notrunc 2>&1", stateDir)
		must(t, os.Chtimes(file, time.Time{}, info.ModTime()))
		s.restart(node.VSwitchd)
	}
	damage()
	awaitPing(t, web, open.Addr(v4))
	c.trial().between(web, db, echoPort, false).between(web, open, echoPort, true).check()
	a.wantStatus(true, "as it should be")

	// With no agent they are unknown, and that is not the same as none.
	a.stop()
	damage()
	s.MustAdd("zoo", "repairer")
	r := c.trial().between(web, db, echoPort, false)
	r.send(sendUDP, s, netip.AddrPortFrom(db.Addr(v4), echoPort), db.ear, true)
	r.check()
	a.wantStatus(true, "the stored policies are damaged")
}

func TestPolicyHoldsOnAFullDisk(t *testing.T) {
	t.Parallel()
	c := newKube(t, keys{"stateDir": `"/run/small"`, "networkPolicy": "true"})
	for _, s := range c.sites {
		s.sh("mkdir /run/small; mount -t tmpfs -o size=256k small /run/small")
	}
	s, a := c.sites[0], c.agents[0]
	web, open := c.run(1, "shop", "web", ""), c.run(1, "zoo", "open", "")
	c.policy("shop", "closed", `{policyTypes: [Egress]}`)
	c.startAgents()
	s.sh("mv /run/small/sluice0/policies.v1 /run/small/kept; cat /dev/zero >/run/small/full || true")
	c.sync()

	s.Must("nft", "flush ruleset")
	rig.Eventually(t, "the policies' table", func() error {
		_, err := s.Run(t.Context(), "nft", "list chain inet sluice-sluice0.policy egress")
		return err
	})
	outsideEar, to := c.lan.overhearOutside(), netip.AddrPortFrom(lanAddr(outside, v4), probePort)
	r := c.trial()
	r.send(sendUDP, web, to, outsideEar, false)
	r.send(sendUDP, open, to, outsideEar, true)
	r.check()
	a.wantStatus(false, "copy of the policies")
	a.awaitLog("free some space")

	s.sh("rm /run/small/full")
	a.awaitMetric("sluice_ovs_healthy 1")
	a.wantStatus(true, "as it should be")
}
