#!/usr/bin/env bash
# Makes the disk and the initramfs of a guest that is a Kubernetes node, in bin/kernel/node. It has the kernel that
# fetch.sh unpacked, systemd, and what the kubelet's package depends on. It has no Open vSwitch and no CNI plugin.
set -euo pipefail
cd "$(dirname "$0")/../.."
PATH=$PATH:/usr/sbin:/sbin
dir=$PWD/bin/kernel/node
[ ! "$dir/disk" -nt "$0" ] || [ ! "$dir/disk" -nt scripts/kernel/node-init.sh ] || exit 0
scripts/kernel/fetch.sh
scripts/need.sh depmod mke2fs
scripts/debian.sh trixie amd64 bin/debian/node systemd base-files bash coreutils dash findutils grep iproute2 ipset iptables kmod mawk mount nftables procps sed util-linux

rm -rf "$dir"
mkdir -p "$dir/initramfs"
root=$dir/root
cp -al bin/debian/node/root "$root"
cp -al bin/kernel/root/usr/lib/modules "$root/usr/lib/"
release=$(ls "$root/usr/lib/modules")
rm "$root/usr/lib/modules/$release"/modules.{alias,dep,symbols} # busybox's, which are the other guest's too
depmod -b "$root" "$release"

# What the packages' own scripts would do.
ln -s mawk "$root/usr/bin/awk"
for command in ip{,6}tables{,-save,-restore}; do
	ln -s xtables-nft-multi "$root/usr/sbin/$command"
done
rm -rf "$root/var/run"
ln -s /run "$root/var/run"
echo root:x:0:0::/root:/bin/sh >"$root/etc/passwd"
echo root:x:0: >"$root/etc/group"
echo 127.0.0.1 localhost >"$root/etc/hosts"
touch "$root/etc/resolv.conf"
mkdir -p "$root"/{etc/cni/net.d,opt/cni/bin}
cat >"$root/etc/systemd/system/remote.service" <<'UNIT'
[Unit]
DefaultDependencies=no
[Service]
ExecStart=/usr/bin/remote
LimitNOFILE=1048576
TasksMax=infinity
UNIT

cp scripts/kernel/node-init.sh "$dir/initramfs/init"
cp bin/kernel/root/usr/bin/busybox "$dir/initramfs/"
modprobe -d "$root" -S "$release" -a --show-depends virtio_pci virtio_blk virtio_net crc32c_generic ext4 9pnet_virtio 9p |
	awk '$1 == "insmod" && !seen[$2]++ { print $2 }' | while read -r module; do
	cp "$module" "$dir/initramfs/"
	echo "${module##*/}"
done >"$dir/initramfs/modules"
(cd "$dir/initramfs" && find . | ./busybox cpio -o -H newc -R 0:0) >"$dir/initramfs.cpio"
cp bin/kernel/root/boot/vmlinuz-* "$dir/vmlinuz"
mke2fs -q -t ext4 -O ^has_journal -d "$root" "$dir/disk.new" 6G
rm -rf "$root" "$dir/initramfs"
mv "$dir/disk.new" "$dir/disk"
