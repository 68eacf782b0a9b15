package wrapper_test

import (
	"fmt"
	"os"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/sluice-cni/sluice/test/internal/puppet/script"
)

// aliases returns other ways to name a sandbox, each of which shares a lock with it.
func (n *testNode) aliases(s sandbox) map[string]sandbox {
	n.t.Helper()
	link, mount := s.netns+"-link", s.netns+"-mount"
	n.write(mount, nil)
	n.must(os.Symlink(s.netns, n.Path(link)))
	n.must(n.Do(func() error { return unix.Mount(s.netns, mount, "", unix.MS_BIND, "") }))
	return map[string]sandbox{
		"the same":          s,
		"another interface": {id: s.id, netns: s.netns, ifName: "net1"},
		"a link":            {id: "linked", netns: link},
		"another mount":     {id: "mounted", netns: mount},
		"another namespace": {id: s.id, netns: n.sandbox("elsewhere").netns},
		"a vanished path":   {id: s.id, netns: "/run/netns/gone"},
		"no path":           {id: s.id},
	}
}

func TestCallsForOneSandboxWaitAndOthersDoNot(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s, quick := n.sandbox("pod"), wrap(nil, puppet("a", acts{"ADD": {Sleep: 5 * time.Millisecond}, "DEL": {Sleep: 5 * time.Millisecond}}))
	aliases := n.aliases(s)
	calls := []*call{n.running("ADD", s, wrap(nil, puppet("a", acts{"ADD": hold})))}
	for _, alias := range aliases {
		for _, command := range []string{"ADD", "CHECK", "DEL"} {
			if alias.netns != "" || command == "DEL" {
				calls = append(calls, n.start(command, alias, with(quick, object{"name": command})).blocks(aLock))
			}
		}
	}
	other := n.sandbox("other")
	for _, command := range []string{"ADD", "CHECK", "DEL"} {
		n.start(command, other, quick).succeeds()
	}
	n.wantRuns("ADD pod a", "ADD other a", "CHECK other a", "DEL other a")
	n.releaseAll()
	allSucceed(calls...)
}

func TestRacingCallsForOneSandboxNeverOverlap(t *testing.T) {
	t.Parallel()
	for name, ways := range map[string][]string{
		"by namespace":    {"the same", "a link", "another mount"},
		"by container ID": {"the same", "another namespace", "a vanished path", "no path"},
	} {
		t.Run(name, func(t *testing.T) {
			n := newNode(t)
			aliases, nap := n.aliases(n.sandbox("pod")), script.Act{Sleep: 10 * time.Millisecond}
			var calls []*call
			for i := range 36 {
				s, command := aliases[ways[i%len(ways)]], []string{"ADD", "CHECK", "DEL"}[i/12]
				if s.netns == "" {
					command = "DEL"
				}
				if command == "ADD" {
					s.ifName = "net1" // which no DEL withdraws
				}
				calls = append(calls, n.start(command, s, wrap(nil, puppet("a", acts{command: nap}))))
			}
			allSucceed(calls...)
			if got := peak(n.history(), anyRun); got != 1 {
				t.Errorf("%d calls ran at once", got)
			}
		})
	}
}

// The kernel gives a freed namespace's inode number to the next one made.
func TestNewPodsDoNotInheritTheLockOfARemovedOne(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const pods = 8
	for i := range pods {
		old := n.Pod("", fmt.Sprint("old", i))
		n.running("DEL", sandbox{id: old.Runtime.ContainerID, netns: old.NetNS()}, wrap(nil, puppet("a", acts{"DEL": hold})))
		n.must(old.Remove())
	}
	for i := range 5 * pods {
		c := n.start("ADD", n.sandbox(fmt.Sprint("new", i)), wrap(nil, puppet("a", nil)))
		for !c.ended() {
			if c.waitsFor() == aLock {
				t.Fatalf("%s waits for a removed pod's call", c.name)
			}
			time.Sleep(5 * time.Millisecond)
		}
		c.succeeds()
	}
}
