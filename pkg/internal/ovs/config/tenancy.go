package config

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
	"github.com/sluice-cni/sluice/pkg/internal/cni/configkey"
	"github.com/sluice-cni/sluice/pkg/internal/ovs/model"
)

// Tenancy says which pods may talk.
type Tenancy struct {
	Tenants          []Tenant
	GlobalNamespaces cni.Globs
}

// A Tenant is a set of Kubernetes namespaces whose pods reach each other.
type Tenant struct {
	ID         int
	Namespaces cni.Globs
}

// Flat reports whether all pods are in the global tenant.
func (c *Config) Flat() bool { return len(c.Tenants) == 0 && !c.IsolateNamespaces }

// TenantOf returns the tenant of a namespace's pods.
func (c *Config) TenantOf(namespace string) int {
	folded := strings.ToLower(namespace) // as the patterns are; only outside Kubernetes can it differ
	if c.GlobalNamespaces.Match(folded) {
		return model.GlobalTenant
	}
	for _, tenant := range c.Tenants {
		if tenant.Namespaces.Match(folded) {
			return tenant.ID
		}
	}
	return c.tenantOfUnlisted(namespace)
}

func (c *Config) tenantOfUnlisted(namespace string) int {
	switch {
	case c.Flat():
		return model.GlobalTenant
	case c.IsolateNamespaces:
		return model.TenantOfNamespace(namespace)
	}
	return model.UnlistedTenant
}

// Index returns [Config.TenantOf] for many pods: a call costs one lookup and a
// pass over the globs, and not a pass over every listed namespace.
func (c *Config) Index() func(namespace string) int {
	type rule struct {
		pattern      string
		rank, tenant int // the lowest rank that matches wins
	}
	names, globs := map[string]rule{}, []rule{}
	for rank, tenant := range append([]Tenant{{model.GlobalTenant, c.GlobalNamespaces}}, c.Tenants...) {
		for _, pattern := range tenant.Namespaces {
			if isGlob(pattern) {
				globs = append(globs, rule{pattern, rank, tenant.ID})
			} else if _, listed := names[pattern]; !listed {
				names[pattern] = rule{pattern, rank, tenant.ID}
			}
		}
	}
	return func(namespace string) int {
		folded := strings.ToLower(namespace)
		best, listed := names[folded]
		for _, glob := range globs {
			if listed && glob.rank >= best.rank {
				break
			}
			if (cni.Globs{glob.pattern}).Match(folded) {
				return glob.tenant
			}
		}
		if !listed {
			return c.tenantOfUnlisted(namespace)
		}
		return best.tenant
	}
}

func isGlob(pattern string) bool { return strings.ContainsAny(pattern, `*?[\`) }

var tenantKeys = configkey.Schema{{Name: "id", Kind: configkey.Number}, {Name: "namespaces", Kind: configkey.List}}

func (c *Config) getTenancy() error {
	c.GlobalNamespaces = cni.Globs{"default", "kube-system"}
	var entries []cni.Object
	if err := cmp.Or(
		c.getNamespaces(c.Keys, "", "globalNamespaces", &c.GlobalNamespaces),
		checkCount("globalNamespaces", len(c.GlobalNamespaces), MaxNamespaces, "namespaces"),
		cni.Get(c.Keys, "isolateNamespaces", &c.IsolateNamespaces),
		cni.Get(c.Keys, "tenants", &entries),
		checkCount("tenants", len(entries), MaxTenants, "tenants"),
	); err != nil {
		return err
	}
	typos, namespaces := len(c.Typos), 0
	for i := range entries {
		key := "tenants[" + strconv.Itoa(i) + "]"
		tenant, err := c.getTenant(key, &entries[i])
		if err != nil {
			return err
		}
		namespaces += len(tenant.Namespaces)
		c.Tenants = append(c.Tenants, tenant)
	}
	if len(c.Typos) > typos {
		c.Keys["tenants"], _ = json.Marshal(entries) // all of it was parsed as JSON
	}
	return checkCount("tenants", namespaces, MaxNamespaces, "namespaces")
}

// getTenant reads an entry, and corrects it.
func (c *Config) getTenant(key string, entry *cni.Object) (tenant Tenant, err error) {
	if *entry, err = c.correctNested(tenantKeys, key+".", *entry); err != nil {
		return tenant, err
	}
	if err := cmp.Or(
		cni.GetInt(only(*entry, key+".", "id"), key+".id", &tenant.ID, 1, model.MaxTenant),
		c.getNamespaces(*entry, key+".", "namespaces", &tenant.Namespaces),
	); err != nil {
		return tenant, err
	}
	if tenant.ID == 0 || len(tenant.Namespaces) == 0 {
		return tenant, cni.BadKey(key, `needs an id and namespaces, such as {"id": 10, "namespaces": ["shop"]}`)
	}
	return tenant, nil
}

// getNamespaces reads a list of namespaces, and corrects it in o.
func (c *Config) getNamespaces(o cni.Object, prefix, name string, dst *cni.Globs) (err error) {
	if !o.Has(name) {
		return nil
	}
	var written []string
	if err := cni.Get(only(o, prefix, name), prefix+name, &written); err != nil {
		return err
	}
	if *dst, err = configkey.Namespaces(prefix+name, written, &c.Typos); err == nil && !slices.Equal(*dst, written) {
		o[name], _ = json.Marshal(*dst) // strings always encode
	}
	return err
}

// Warnings returns Typos, the tenants that share an ID, and the namespaces that a tenant
// lists in vain because an earlier rule takes them. It is for people, and too slow to run for each pod.
func (c *Config) Warnings() configkey.Warnings {
	w, tenantOf := slices.Clone(c.Typos), c.Index()
	indexOf := make(map[int]int, len(c.Tenants))
	for i, tenant := range c.Tenants {
		// An entry that was copied and keeps its ID joins what should be two tenants.
		if first, taken := indexOf[tenant.ID]; taken {
			w.Addf(fmt.Sprintf("tenants[%d].id", i), "is %d, as in tenants[%d], so their pods reach each other: give it an id of its own, or list all of the namespaces in one entry", tenant.ID, first)
		}
		indexOf[tenant.ID] = i
		key := fmt.Sprintf("tenants[%d].namespaces", i)
		for _, pattern := range tenant.Namespaces {
			// Taken as a name, "shop-db-*" is matched by the globs that cover it, such as "shop-*".
			switch got := tenantOf(pattern); {
			case got == tenant.ID || strings.ContainsAny(pattern, `[\`):
			case got == model.GlobalTenant:
				w.Addf(key, "has %q, which every tenant reaches all the same: take it out of globalNamespaces, which is now %.80q", pattern, []string(c.GlobalNamespaces[:min(5, len(c.GlobalNamespaces))]))
			default:
				w.Addf(key, "has %q, which tenant %d takes, since the first match wins: remove it there, or put this tenant first", pattern, got)
			}
		}
	}
	return w
}
