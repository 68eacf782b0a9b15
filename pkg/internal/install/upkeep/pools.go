package upkeep

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"

	"k8s.io/apimachinery/pkg/labels"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
)

// A pool is some nodes, and the settings in which they differ from the rest.
type pool struct {
	NodeSelector map[string]string `json:"nodeSelector"`
	Settings     cni.Object        `json:"settings"`
	OVS          struct {
		Settings cni.Object `json:"settings"`
	} `json:"ovs"`
}

// poolKeys are those of the sluice-ovs entry that may differ between nodes. The rest must agree for pods to reach each other, or to be kept apart.
var poolKeys = []string{"allowForwarding", "logDrops", "mtu"}

func parsePool(text json.RawMessage) (p pool, err error) {
	decoder := json.NewDecoder(bytes.NewReader(text))
	decoder.DisallowUnknownFields()
	if err := decoder.Decode(&p); err != nil {
		return p, fmt.Errorf(`%w: a pool has "nodeSelector", "settings" and "ovs": {"settings": ...}`, err)
	}
	if len(p.NodeSelector) == 0 {
		return p, errors.New(`it has no "nodeSelector": give it the labels of its nodes`)
	}
	for _, key := range slices.Sorted(maps.Keys(p.OVS.Settings)) {
		if !slices.Contains(poolKeys, key) {
			return p, fmt.Errorf("the OVS network's %.80q must be the same on every node: a pool can set only %q", key, poolKeys)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(p.Settings)) {
		if _, misplaced := configkey.BelongsToOVS(name, p.Settings[name]); misplaced {
			return p, fmt.Errorf(`%.80q is the OVS network's: of those a pool can set only %q, under "ovs"`, name, poolKeys)
		}
	}
	return p, nil
}

// ownPool returns the settings of the pools that this node is in, laid over each other in order of name.
func (r *Reconciler) ownPool(ctx context.Context) (own pool, err error) {
	own.Settings, own.OVS.Settings = cni.Object{}, cni.Object{}
	pools, err := readSettings(r.PoolsFile)
	if err != nil || len(pools) == 0 {
		return own, err
	}
	if now, err := r.Labels(ctx); err == nil {
		r.labels = now
	} else if r.labels == nil {
		return own, fmt.Errorf("which pool this node is in is not known: %w", err)
	}
	for _, name := range slices.Sorted(maps.Keys(pools)) {
		p, err := parsePool(pools[name])
		if err != nil {
			return own, fmt.Errorf("%s, pool %.80q: %w", r.PoolsFile, name, err)
		}
		if labels.SelectorFromValidatedSet(p.NodeSelector).Matches(labels.Set(r.labels)) {
			maps.Copy(own.Settings, p.Settings)
			maps.Copy(own.OVS.Settings, p.OVS.Settings)
		}
	}
	return own, nil
}
