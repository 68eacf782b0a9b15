package config

import (
	"cmp"
	"fmt"

	"github.com/sluice-cni/sluice/pkg/internal/cni"
)

// Tenant IDs travel in VXLAN's 24 bits. Those outside 1 to MaxTenant are Sluice's.
const (
	GlobalTenant   = 0 // reaches, and is reached by, every tenant
	MaxTenant      = 16_000_000
	StrangerTenant = 0xfffffe // a pod's address that came by no tunnel; no pod has this tenant
	UnlistedTenant = 0xffffff // namespaces that no tenant lists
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

// TenantOf returns the tenant of a namespace's pods.
func (t *Tenancy) TenantOf(namespace string) int {
	if len(t.Tenants) == 0 || t.GlobalNamespaces.Match(namespace) {
		return GlobalTenant
	}
	for _, tenant := range t.Tenants {
		if tenant.Namespaces.Match(namespace) {
			return tenant.ID
		}
	}
	return UnlistedTenant
}

func (t *Tenancy) get(o cni.Object) error {
	t.GlobalNamespaces = cni.Globs{"default", "kube-system"}
	var entries []cni.Object
	if err := cmp.Or(
		cni.Get(o, "globalNamespaces", &t.GlobalNamespaces), t.GlobalNamespaces.Validate("globalNamespaces"),
		cni.Get(o, "tenants", &entries),
	); err != nil {
		return err
	}
	for i, entry := range entries {
		key := fmt.Sprintf("tenants[%d]", i)
		var tenant Tenant
		entry = within(key, entry)
		if err := cmp.Or(
			cni.GetInt(entry, key+".id", &tenant.ID, 1, MaxTenant),
			cni.Get(entry, key+".namespaces", &tenant.Namespaces), tenant.Namespaces.Validate(key+".namespaces"),
		); err != nil {
			return err
		}
		if tenant.ID == 0 || len(tenant.Namespaces) == 0 {
			return cni.BadKey(key, `needs an id and namespaces, such as {"id": 10, "namespaces": ["shop"]}`)
		}
		t.Tenants = append(t.Tenants, tenant)
	}
	return nil
}

// within gives the keys of a nested object their full names, for errors to use.
func within(key string, o cni.Object) cni.Object {
	named := cni.Object{}
	for name, value := range o {
		named[key+"."+name] = value
	}
	return named
}
