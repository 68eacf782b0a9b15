#!/busybox sh
# shellcheck shell=dash disable=SC2154 # the kernel's command line has name, address, gateway and checkout
# The first process of a guest that is a node, until it starts systemd.
set -eu
/busybox mkdir -p /bin /dev /proc /new
/busybox --install -s /bin
mount -t devtmpfs dev /dev
mount -t proc proc /proc
while read -r module; do
	insmod "/$module" || [ "$module" = crc32c-intel.ko ] # which an emulated CPU has no use for
done </modules

mount -t ext4 /dev/vda /new
mkdir -p "/new$checkout"
mount -t 9p -o ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose checkout "/new$checkout"
ln -s "$checkout/bin/e2e/remote" /new/usr/bin/
echo "$name" >/new/etc/hostname
tr -d - </proc/sys/kernel/random/uuid >/new/etc/machine-id
sysctl -qw vm.overcommit_memory=1 kernel.panic=10 kernel.panic_on_oops=1 # as the kubelet wants them

ip link set eth0 up
ip address add "$address/24" dev eth0
ip route add default via "$gateway"
umount /proc
exec switch_root /new /usr/lib/systemd/systemd --unit=remote.service
