package links

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// HasKernelDatapath reports whether the kernel has Open vSwitch's module.
func HasKernelDatapath() bool { return hasFamily("ovs_datapath") }

// HasWireGuard reports whether the kernel has that.
func HasWireGuard() bool { return hasFamily("wireguard") }

// hasFamily asks for one of generic netlink by name, which makes the kernel load its module.
func hasFamily(name string) bool {
	req := nl.NewNetlinkRequest(nl.GENL_ID_CTRL, 0)
	req.AddData(&nl.Genlmsg{Command: nl.GENL_CTRL_CMD_GETFAMILY, Version: nl.GENL_CTRL_VERSION})
	req.AddData(nl.NewRtAttr(nl.GENL_CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated(name)))
	_, err := req.Execute(unix.NETLINK_GENERIC, 0)
	return err == nil
}
