package links

import (
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// HasKernelDatapath reports whether the kernel has Open vSwitch's module.
// Asking for it by name makes the kernel load it, as ovs-vswitchd would.
func HasKernelDatapath() bool {
	req := nl.NewNetlinkRequest(nl.GENL_ID_CTRL, 0)
	req.AddData(&nl.Genlmsg{Command: nl.GENL_CTRL_CMD_GETFAMILY, Version: nl.GENL_CTRL_VERSION})
	req.AddData(nl.NewRtAttr(nl.GENL_CTRL_ATTR_FAMILY_NAME, nl.ZeroTerminated("ovs_datapath")))
	_, err := req.Execute(unix.NETLINK_GENERIC, 0)
	return err == nil
}
