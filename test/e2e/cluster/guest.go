//go:build e2e

package cluster

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"testing"
)

// imageDisk returns a disk with containerd's folder and every image that guests run. To import them there would take minutes.
func (c *Cluster) imageDisk(t *testing.T) string {
	disk := c.file("images.disk")
	if _, err := os.Stat(disk); err != nil {
		n := c.AddRuntime(t, "images", NodeOptions{Bare: true})
		n.Import(t, "agnhost", "conformance")
		n.stopContainerd(t)
		n.Sh(t, `mke2fs -q -t ext4 -O ^has_journal -d /var/lib/containerd "$1" 4G`, disk)
		n.Stop()
	}
	return disk
}

// addGuest makes a node that is a QEMU guest, with Debian's kernel, cgroup v2 and systemd. It sees the checkout, read-only.
func (c *Cluster) addGuest(t *testing.T, name string) *Node {
	t.Helper()
	if _, err := os.Stat(Path("bin/kernel/node/disk")); err != nil {
		t.Fatalf(`%v: run "make e2e-kernel", which makes it`, err)
	}
	images, n := c.imageDisk(t), c.newNode(name)
	tap := fmt.Sprint("tap", c.nodes)
	_, err := output(exec.Command("sh", "-ec", `ip tuntap add "$0" mode tap vnet_hdr; ip link set "$0" master lan up`, tap))
	Must(t, err)
	c.t.Cleanup(func() { unplug(tap) })

	machine := []string{"-accel", "tcg"} // with one CPU
	if exec.Command("sh", "-c", "[ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo").Run() == nil {
		machine = []string{"-accel", "kvm", "-cpu", "host"}
	}
	const drive = "if=virtio,format=raw,snapshot=on,cache=unsafe,file="
	escaped := strings.NewReplacer(",", ",,").Replace
	share := func(tag, dir string) string {
		return "local,security_model=none,readonly=on,multidevs=remap,mount_tag=" + tag + ",path=" + escaped(dir)
	}
	n.isGuest, n.first = true, c.start(name+"-kernel", exec.Command("qemu-system-x86_64", append(machine,
		"-m", "3G", "-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "stdio",
		"-kernel", Path("bin/kernel/node/vmlinuz"), "-initrd", Path("bin/kernel/node/initramfs.cpio"),
		"-append", fmt.Sprintf(`console=ttyS0 loglevel=5 panic=-1 mitigations=off init_on_alloc=0 apparmor=0 name=%s address=%s gateway=%s checkout="%s"`, name, n.Address, controlPlane, Path("")),
		"-drive", drive+escaped(Path("bin/kernel/node/disk")), "-drive", drive+escaped(images),
		"-virtfs", share("checkout", Path("")), "-virtfs", share("cluster", c.dir),
		"-netdev", "tap,id=lan,script=no,downscript=no,ifname="+tap, "-device", fmt.Sprintf("virtio-net-pci,netdev=lan,romfile=,mac=02:00:00:00:02:%02x", c.nodes))...))
	c.t.Cleanup(n.Stop)
	Await(t, "the guest "+name+" to boot", func() error {
		_, err := n.TrySh(`mkdir -p "$1" /var/lib/containerd; mount -t ext4 /dev/vdb /var/lib/containerd; mount -t 9p -o ro,trans=virtio cluster "$1"`, c.dir)
		return err
	})
	return n
}
