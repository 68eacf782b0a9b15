package links

import "github.com/vishvananda/netlink"

// HasKernelDatapath reports whether the kernel has Open vSwitch's module.
func HasKernelDatapath() bool { return hasFamily("ovs_datapath") }

// HasWireGuard reports whether the kernel has that.
func HasWireGuard() bool { return hasFamily("wireguard") }

// hasFamily asks for one of generic netlink by name, which makes the kernel load its module.
func hasFamily(name string) bool {
	_, err := netlink.GenlFamilyGet(name)
	return err == nil
}
