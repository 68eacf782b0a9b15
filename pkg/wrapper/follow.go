package wrapper

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/invoke"
	"github.com/sluice-cni/sluice/pkg/internal/meta/chain"
	"github.com/sluice-cni/sluice/pkg/internal/meta/source"
	ovsconfig "github.com/sluice-cni/sluice/pkg/internal/ovs/config"
)

// serve runs the call with the plugins that the config folder has now, and answers in the runtime's version.
func (c *call) serve(ctx context.Context, reached time.Time) ([]byte, error) {
	asked := c.Request
	followed, err := source.Follow(asked, c.Config)
	if err != nil || followed.Skip {
		return nil, err
	}
	if followed.Request != asked {
		config, err := readConfig(followed.Request)
		if err != nil {
			return nil, err
		}
		c.Request, c.Config = followed.Request, config
	}
	if asked.Command == cni.Del {
		c.findFormer(asked, followed.Earlier)
	}
	if c.Builtins = c.builtins(reached); c.Config.SkipIdle {
		c.IsIdle = c.isIdle
	}
	result, err := c.run(ctx)
	if err != nil || len(result) == 0 || c.Request.Version == asked.Version {
		return result, err
	}
	return invoke.Convert(result, c.Request.Version, asked.Version)
}

// A formerDel is the DEL for a network that is no longer the node's.
type formerDel struct {
	request   *cni.Request
	cacheFile string // the runtime's, which it would keep for ever; or ""
}

func (c *call) findFormer(asked, earlier *cni.Request) {
	if earlier != nil {
		c.former = append(c.former, formerDel{request: earlier})
	}
	if request, cacheFile := source.Former(asked, c.Config.Replaces, ovsconfig.Type); request != nil {
		c.former = append(c.former, formerDel{request, cacheFile})
	}
}

// deleteFromFormer never fails the DEL. Such a network's programs and credentials may be gone for good, and the pod would stay for ever.
func (c *call) deleteFromFormer(ctx context.Context) {
	for _, f := range c.former {
		config, err := readConfig(f.request)
		former := chain.Chain{Request: f.request, Config: config, Caller: c.Caller, Builtins: c.Builtins, Begins: c.Begins}
		if err == nil {
			_, err = former.Run(ctx)
		}
		if c.Steps = append(c.Steps, former.Steps...); err != nil {
			_, _ = fmt.Fprintf(c.Caller.Stderr, "sluice: the earlier network %q may still have this pod's address: %v\n", f.request.Network, err)
		} else if f.cacheFile != "" {
			_ = os.Remove(f.cacheFile) // if it stays, a repeated DEL does the same again
		}
	}
}
