#!/usr/bin/env bash
# Usage: boot.sh COMMAND [ARGUMENT...]
#
# Runs a command in the checkout, under the kernel that fetch.sh unpacked, and
# fails if that does. The guest has no disk and no network device, and has cgroup
# v2. It sees /usr and the checkout, read-only. KERNEL_CPUS sets its processors.
set -euo pipefail
cd -P "$(dirname "$0")/../.."
dir=$PWD/bin/kernel
busybox=$dir/root/usr/bin/busybox
kernels=("$dir"/root/boot/vmlinuz-*)
release=${kernels[0]##*/vmlinuz-}
modules=$dir/root/usr/lib/modules/$release

# needed prints the files of some modules, each after those that it depends on.
needed() {
	local module files file
	for module in "$@"; do
		# A module that is built in has no line.
		read -ra files <<<"$(grep "^[^:]*/$module\.ko" "$modules/modules.dep")"
		for file in "${files[@]:1}"; do
			file=${file##*/}
			needed "${file%%.ko*}"
		done
		[ ${#files[@]} = 0 ] || echo "${files[0]%:}"
	done
}

# The initramfs holds only what it takes to mount the rest.
stage=$dir/initramfs
rm -rf "$stage"
mkdir -p "$stage"/{guest,etc}
cp scripts/kernel/init.sh "$stage/init"
cp "$busybox" "$stage/guest/"
ln -s busybox "$stage/guest/sh"
for file in $(needed virtio_ring virtio_pci 9pnet_virtio 9p | awk '!seen[$0]++'); do
	cp "$modules/$file" "$stage/guest/"
	echo "/guest/${file##*/}"
done >"$stage/guest/modules"
printf '%s\n' "$PWD" "${*@Q}" >"$stage/guest/job"
for file in /etc/{alternatives,iproute2,ld.so.cache,protocols}; do
	[ ! -e "$file" ] || cp -a "$file" "$stage/etc/"
done
(cd "$stage" && find . | "$busybox" cpio -o -H newc -R 0:0) >"$dir/initramfs.cpio"

if [ -w /dev/kvm ] && grep -qwE 'vmx|svm' /proc/cpuinfo; then
	speed=KVM machine=(-accel kvm -cpu host)
else
	speed="software emulation" machine=(-accel tcg)
fi
echo "Booting Linux $release with $speed. Its log goes to $dir/kernel.log."

# QEMU takes a doubled comma for a plain one.
checkout=${PWD//,/,,}
rm -f "$dir/test.log"
setpriv --pdeathsig KILL qemu-system-x86_64 "${machine[@]}" -smp "${KERNEL_CPUS:-2}" -m 3G \
	-nodefaults -no-user-config -nic none -display none -no-reboot \
	-kernel "${kernels[0]}" -initrd "$dir/initramfs.cpio" \
	-append 'console=ttyS0 loglevel=5 panic=-1 oops=panic mitigations=off' \
	-virtfs local,path=/usr,mount_tag=usr,security_model=none,readonly=on,multidevs=remap \
	-virtfs "local,path=$checkout,mount_tag=checkout,security_model=none,readonly=on,multidevs=remap" \
	-chardev "file,id=kernel,path=$checkout/bin/kernel/kernel.log" -serial chardev:kernel \
	-chardev "stdio,id=test,logfile=$checkout/bin/kernel/test.log" -serial chardev:test </dev/null

fail() {
	echo "FAIL on Linux $release: $1." >&2
	exit 1
}

status=$(sed -n 's/^guest: the command exited with //p' "$dir/test.log")
if [ -z "$status" ]; then
	tail -n 30 "$dir/kernel.log" >&2
	fail "the guest stopped before the command ended; above is the end of its log"
fi
[ "$status" = 0 ] || fail "see $dir/test.log"
