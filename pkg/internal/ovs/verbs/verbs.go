// Package verbs is the calls of the sluice-ovs delegate: ADD, DEL, CHECK, GC and STATUS.
// Each is a list of steps in the file of its name, and a step returns what later ones need.
//
// An ADD assumes that the bridge is set up, and checks that along the way at no
// cost in round trips to the switch. Only if it is not does the ADD stop for a
// repair, which is also how the bridge is first made.
package verbs

import (
	"context"
	"os"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/description"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/ipam"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/site"
)

// A Delegate answers one CNI call.
type Delegate struct {
	// Began is when the runtime made the call, and so the latest that it can have read the config. See [CallBegan].
	Began time.Time
	// Chained reports whether another plugin of the chain takes a capability. It is nil if the chain cannot be seen.
	Chained func(capability string) bool
	// Step, if set, is told the time of each step of an ADD or DEL.
	Step func(command, name string, took time.Duration)
}

// A call is one request, on its site.
type call struct {
	*site.Site
	req       *cni.Request
	id        model.ID // of the pod that it is for
	stopwatch *stopwatch
}

// Serve answers the call. Only ADD has a result.
func (d Delegate) Serve(ctx context.Context, req *cni.Request, caller invoke.Caller) (result []byte, err error) {
	var config *ovsconfig.Config
	if req.Command == cni.Del || req.Command == cni.GC {
		config = ovsconfig.ForDel(req.Config) // pods must stay deletable after any mistake
	} else if config, err = ovsconfig.FromObject(req.Config); err != nil {
		return nil, err
	}
	if _, err := req.NetNSIdentity(); err != nil {
		return nil, err
	}
	network := &site.Network{
		Network: description.NewNetwork(req.Network, config), Began: d.Began,
		Plugin: ipam.Plugin{Type: config.IPAM, Caller: caller, Env: req.Env, Keys: config.Keys},
	}
	c := call{Site: network.Open(ctx), req: req, id: model.IDOf(config.Bridge, req.ContainerID, req.IfName), stopwatch: &stopwatch{}}
	defer c.Close()
	if d.Step != nil && (req.Command == cni.Add || req.Command == cni.Del) {
		c.stopwatch.report = func(name string, took time.Duration) { d.Step(req.Command, name, took) }
		c.stopwatch.begin(stepPrepare)
		defer c.stopwatch.stop()
	}
	switch req.Command {
	case cni.Add:
		return c.add(d.Chained)
	case cni.Del:
		return nil, c.del()
	case cni.Check:
		return nil, c.check(d.Chained)
	case cni.GC:
		return nil, c.gc()
	default:
		return nil, c.status()
	}
}

// on returns the same call on another site.
func (c call) on(s *site.Site) call {
	c.Site = s
	return c
}

// CallBegan returns when the runtime made a call that reached this process at
// the given time. It allows for any plugins before this one: a runtime makes the
// pod's namespace just before it calls the first.
func CallBegan(req *cni.Request, reached time.Time) time.Time {
	if req.Command == cni.Add && req.Config.Has("prevResult") {
		if info, err := os.Stat(req.NetNS); err == nil && info.ModTime().Before(reached) {
			return info.ModTime()
		}
	}
	return reached
}

func (c call) openSandbox() (*links.Sandbox, error) {
	sandbox, err := links.OpenSandbox(c.req.NetNS)
	if err != nil {
		return nil, cni.Errorf(types.ErrInvalidNetNS, "CNI_NETNS %q is no network namespace that can be entered: %w", c.req.NetNS, err)
	}
	return sandbox, nil
}

// eachProxy sets or deletes a pod's entries on the gateway. Only one with IPv6 has any.
func (c call) eachProxy(proxies []links.Neighbour, change func(links.Gateway, links.Neighbour) error) error {
	if len(proxies) == 0 {
		return nil
	}
	gateway, err := links.FindGateway(c.Config.Bridge)
	for i := 0; err == nil && i < len(proxies); i++ {
		err = change(gateway, proxies[i])
	}
	return err
}
