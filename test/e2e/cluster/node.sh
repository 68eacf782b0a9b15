#!/usr/bin/env bash
# A node's first process: node.sh NAME CLUSTER-FOLDER. It starts in the node's
# new namespaces and cgroup, makes its files, and lives until stdin closes.
set -euo pipefail
name=$1 shared=$2
mount --make-rprivate /
mount -t proc proc /proc
hostname "$name"

exec 3<"$shared"
for dir in /run /var/lib /var/log; do
	mount -t tmpfs -o mode=755 tmpfs "$dir"
done
mkdir -p "$shared"
mount --no-canonicalize --bind /proc/self/fd/3 "$shared"
exec 3<&-
for dir in /etc /opt; do
	mkdir -p "/run/layers$dir/"{upper,work}
	mount -t overlay -o "lowerdir=$dir,upperdir=/run/layers$dir/upper,workdir=/run/layers$dir/work" overlay "$dir"
done
rm -rf /etc/cni /opt/cni /etc/machine-id
mkdir -p /etc/cni/net.d /opt/cni/bin
tr -d - </proc/sys/kernel/random/uuid >/etc/machine-id

# The node sees only its own part of each cgroup hierarchy.
version=$(stat -fc %T /sys/fs/cgroup)
umount --lazy /sys
mount -t sysfs -o ro sysfs /sys
if [ "$version" = cgroup2fs ]; then
	mount -t cgroup2 cgroup2 /sys/fs/cgroup
	# Version 2 keeps processes out of a cgroup whose children have controllers.
	mkdir /sys/fs/cgroup/init
	echo 0 >/sys/fs/cgroup/init/cgroup.procs
else
	mount -t tmpfs tmpfs /sys/fs/cgroup
	while IFS=: read -r _ controllers path; do
		if [ -z "$controllers" ] || [ "$path" != / ]; then
			continue
		fi
		dir=/sys/fs/cgroup/${controllers#name=}
		mkdir "$dir"
		mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$dir"
		for one in ${controllers//,/ }; do
			[ "$one" = "$controllers" ] || ln -s "$dir" "/sys/fs/cgroup/$one"
		done
	done </proc/self/cgroup
fi

# These settings are the whole machine's. The kubelet gets to read the values
# that it wants, and can write none.
for dir in /proc/sys/{fs,kernel,vm}; do
	mount --bind -o ro "$dir" "$dir"
done
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
	kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
	file=$(mktemp -p /run/layers)
	echo "${setting#*=}" >"$file"
	[ ! -e "/proc/sys/${setting%=*}" ] || mount --bind "$file" "/proc/sys/${setting%=*}"
done
[ ! -e /dev/kmsg ] || mount --bind /dev/null /dev/kmsg

mount --make-rshared /
ip link set lo up
echo ready
until cat >/dev/null; do :; done # bash reaps the node's orphans while it waits, and outlives a reboot
