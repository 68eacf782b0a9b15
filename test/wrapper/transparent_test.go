package wrapper_test

import (
	"bytes"
	"encoding/json"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"testing"

	"github.com/containernetworking/cni/libcni"
	"github.com/containernetworking/cni/pkg/types"
	"github.com/google/go-cmp/cmp"

	"github.com/sluice-cni/sluice/test/internal/rig"
)

var versions = []string{"0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

// A view is all that the runtime and the delegates see of one verb.
type view struct {
	Verb   string
	Failed bool
	Code   uint
	Result any
	Runs   []run
}

type run struct {
	Config any
	Env    []string
}

// exact decodes JSON without rounding its numbers.
func exact(data []byte) (v any) {
	d := json.NewDecoder(bytes.NewReader(data))
	d.UseNumber()
	if err := d.Decode(&v); err != nil {
		panic(err)
	}
	return v
}

func (n *testNode) conflist(version string, plugins ...object) *rig.Network {
	return n.Network(string(marshal(object{"cniVersion": version, "name": "pods", "plugins": plugins})))
}

// observe takes a pod through every verb with libcni.
func (n *testNode) observe(network *rig.Network, pod *rig.Pod, gc *libcni.GCArgs) (views []view) {
	n.must(os.RemoveAll(n.Path("/var/lib/cni")))
	ctx, cni, list := rig.Context(n.t), network.CNI, network.List
	var result types.Result
	see := func(verb string, do func() error) {
		n.forget()
		result = nil
		err := n.Do(do)
		v := view{Verb: verb, Failed: err != nil, Code: rig.Code(err), Result: exact(marshal(result))}
		for _, e := range n.begun() {
			v.Runs = append(v.Runs, run{exact(e.Config), e.Env})
		}
		views = append(views, v)
	}
	see("STATUS", func() error { return cni.GetStatusNetworkList(ctx, list) })
	see("DEL of a stranger", func() error { return cni.DelNetworkList(ctx, list, &pod.Runtime) })
	see("ADD", func() (err error) {
		result, err = cni.AddNetworkList(ctx, list, &pod.Runtime)
		return err
	})
	see("CHECK", func() error { return cni.CheckNetworkList(ctx, list, &pod.Runtime) })
	see("DEL", func() error { return cni.DelNetworkList(ctx, list, &pod.Runtime) })
	n.must(os.RemoveAll(n.Path("/var/lib/cni"))) // or GC would repeat a failed DEL
	see("GC", func() error { return cni.GCNetworkList(ctx, list, gc) })
	return views
}

func TestWrappedAndUnwrappedChainsLookTheSame(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	pod := n.Pod("shop", "web-0")
	reached := map[string]int{}
	for seed := range 75 {
		version := versions[min(seed%6, 4)] // only the newest has every verb
		g := generator{rand.New(rand.NewPCG(uint64(seed), 0)), version}
		before, chain, after := g.chain("before", g.IntN(2)), g.chain("inner", 1+g.IntN(3)), g.chain("after", g.IntN(2))
		pod.Runtime.CapabilityArgs = g.capabilityArgs()
		gc := g.gcArgs()
		entry := wrap(object{"capabilities": g.declare(chain), "unknownToSluice": g.value(2)}, chain...)

		want := n.observe(n.conflist(version, slices.Concat(before, chain, after)...), pod, gc)
		got := n.observe(n.conflist(version, slices.Concat(before, []object{entry}, after)...), pod, gc)
		for i, v := range want {
			reached[fmt.Sprint(v.Verb, " failed=", v.Failed)] += min(1, len(v.Runs))
			// A failed ADD is undone and a failed DEL goes on, so those have more DELs.
			if v.Failed && (v.Verb == "ADD" || v.Verb[:2] == "DE") && len(got[i].Runs) > len(v.Runs) {
				for _, extra := range got[i].Runs[len(v.Runs):] {
					if !slices.Contains(extra.Env, "CNI_COMMAND=DEL") {
						t.Errorf("seed %d: after %s failed, a delegate ran with %v", seed, v.Verb, extra.Env)
					}
				}
				got[i].Runs = got[i].Runs[:len(v.Runs)]
			}
		}
		if diff := cmp.Diff(want, got); diff != "" {
			t.Fatalf("seed %d, version %s (-unwrapped +wrapped):\n%s", seed, version, diff)
		}
	}
	for _, verb := range []string{"ADD", "CHECK", "DEL", "DEL of a stranger", "GC", "STATUS"} {
		if reached[verb+" failed=false"] == 0 || reached[verb+" failed=true"] == 0 {
			t.Errorf("%s did not both succeed and fail: %v", verb, reached)
		}
	}
}

// libcni rounds a config's numbers, but other runtimes do not.
func TestNumbersReachTheDelegateAsWritten(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	const numbers = `[18446744073709551617,1e999,-0,0.10000000000000000001,1.0]`
	n.start("ADD", n.sandbox("pod"), wrap(nil, with(puppet("a", nil), object{"numbers": json.RawMessage(numbers)}))).succeeds()
	if got := n.begun()[0].Config; !bytes.Contains(got, []byte(numbers)) {
		t.Errorf("the delegate got %s", got)
	}
}

// As from a script that logs its output through tee.
func TestAnAnswerMayComeJustAfterTheDelegateExits(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	s := n.sandbox("pod")
	const afterExit = `(while kill -0 $$ 2>/dev/null; do :; done; echo '%s') & exit %d`
	add := n.start("ADD", s, wrap(nil, shell("ADD", fmt.Sprintf(afterExit, `{"dns":{"domain":"late"}}`, 0))))
	if add.succeeds(); !containsAll(add.stdout.String(), "late") {
		t.Errorf("the result is %s", &add.stdout)
	}
	n.start("DEL", s, wrap(nil, shell("DEL", fmt.Sprintf(afterExit, `{"code":42,"msg":"late"}`, 1)))).failsWith(42, "late")
}

func TestVersionListsWhatIsSupported(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	network := n.conflist("1.1.0", wrap(nil, puppet("a", nil)))
	var got []string
	n.must(n.Do(func() error {
		info, err := network.CNI.GetVersionInfo(t.Context(), "sluice")
		if err == nil {
			got = info.SupportedVersions()
		}
		return err
	}))
	if diff := cmp.Diff(versions, got); diff != "" {
		t.Errorf("versions (-want +got):\n%s", diff)
	}
}

func TestAnUndeclaredCapabilityIsReportedButPodsStayDeletable(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	needy := with(puppet("a", nil), object{"capabilities": object{"portMappings": true, "bandwidth": false}})
	network, pod := n.conflist("1.1.0", wrap(object{"capabilities": object{"portMappings": false}}, needy)), n.Pod("shop", "pod")
	for verb, err := range map[string]error{"ADD": network.Add(t.Context(), pod), "STATUS": network.Status(t.Context())} {
		if rig.Code(err) != 7 || !containsAll(err.Error(), "capabilities", "portMappings", `"puppet"`) {
			t.Errorf("%s: %v; want error 7 naming the capability and the delegate", verb, err)
		}
	}
	n.must(network.Del(t.Context(), pod))
	n.wantRuns("DEL pod a")
}

func TestTheWrapperCanBePutInOrTakenOutUnderAPod(t *testing.T) {
	t.Parallel()
	n := newNode(t)
	bare, wrapped := n.conflist("1.0.0", puppet("a", nil)), n.conflist("1.0.0", wrap(nil, puppet("a", nil)))
	for name, networks := range map[string][2]*rig.Network{"in": {bare, wrapped}, "out": {wrapped, bare}} {
		n.forget()
		pod := networks[0].MustAdd("shop", name)
		n.must(networks[1].Check(t.Context(), pod))
		n.must(networks[1].Del(t.Context(), pod))
		n.wantRuns("ADD "+name+" a", "CHECK "+name+" a", "DEL "+name+" a")
		if del := n.begun()[2].Config; !containsAll(string(del), "prevResult", `{"name":"a"}`) {
			t.Errorf("DEL lacks the pod's result: %s", del)
		}
	}
}
