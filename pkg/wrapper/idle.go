package wrapper

import (
	"encoding/json"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/links"
)

// limits are the keys in which the bandwidth plugin takes them.
type limits struct{ IngressRate, IngressBurst, EgressRate, EgressBurst uint64 }

// isIdle reports whether a delegate is the reference portmap or bandwidth, and
// would do nothing for this call but pass the result on.
func (c *call) isIdle(command, plugin string, config cni.Object) bool {
	if plugin != "portmap" && plugin != "bandwidth" {
		return false
	}
	var asked struct {
		limits        // for every pod
		RuntimeConfig struct {
			PortMappings []json.RawMessage
			Bandwidth    limits
		}
	}
	if json.Unmarshal(config.JSON(), &asked) != nil {
		return false // the plugin says what is wrong
	}
	if plugin == "portmap" {
		return len(asked.RuntimeConfig.PortMappings) == 0
	}
	// Its DEL removes the shaping device whether or not the runtime repeats the limit.
	return asked.limits == limits{} && asked.RuntimeConfig.Bandwidth == limits{} &&
		(command != cni.Del || links.IsGone(links.ShaperName(c.Request.Network, c.Request.ContainerID)))
}
