#!/guest/sh
# shellcheck shell=dash
# The guest's first process. If it exits, the kernel panics and QEMU ends.
set -eu
/guest/busybox --install -s /guest
export PATH=/guest
{
	read -r checkout
	read -r command
} </guest/job

mkdir -p /dev /proc /sys /run /tmp /usr /var/lib /var/log
ln -s ../run /var/run
for dir in bin sbin lib lib64; do
	ln -s "usr/$dir" "/$dir"
done
mount -t devtmpfs dev /dev
mount -t proc proc /proc
mount -t sysfs sys /sys
mount -t cgroup2 cgroup /sys/fs/cgroup
echo +cpu +memory >/sys/fs/cgroup/cgroup.subtree_control # as systemd does
mount -t tmpfs tmp /tmp
ln -s /proc/self/fd /dev/fd

while read -r module; do
	insmod "$module"
done </guest/modules
options=ro,trans=virtio,version=9p2000.L,msize=512000,cache=loose
mount -t 9p -o "$options" usr /usr
mkdir -p "$checkout"
mount -t 9p -o "$options" checkout "$checkout"

# The kernel asks for modules as it needs them. /lib/modules is the other
# machine's, so they are loaded from within the unpacked package. That root has
# no /proc, where busybox would take a module that is still loading for loaded.
mkdir -p /modules/lib/modules /modules/guest
mount -o bind "$checkout/bin/kernel/root/usr/lib/modules" /modules/lib/modules
mount -o bind /guest /modules/guest
printf '#!/guest/sh\nexec /guest/chroot /modules /guest/modprobe "$@"\n' >/guest/load
chmod +x /guest/load
echo /guest/load >/proc/sys/kernel/modprobe
/guest/load openvswitch

# Open vSwitch 3.1.0 never handles a packet if it starts sooner.
while [ "$(cut -d . -f 1 /proc/uptime)" -lt 10 ]; do
	sleep 1
done

exec >/dev/ttyS1 2>&1
stty -F /dev/ttyS1 -onlcr
status=0
cd "$checkout"
PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin /usr/bin/bash -c "$command" </dev/null || status=$?
echo "guest: the command exited with $status"
stty -F /dev/ttyS1 -onlcr # returns once the port has sent it all
reboot -f
