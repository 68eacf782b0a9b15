#!/usr/bin/env bash
# Installs whichever of the named programs are missing, with the system's
# package manager. It says so first, and uses sudo only for that.
set -euo pipefail
PATH=$PATH:/usr/local/sbin:/usr/sbin:/sbin

# program       apt                 dnf          zypper       pacman
table='
buildah         buildah             buildah      buildah      buildah
depmod          kmod                kmod         kmod         kmod
dpkg            dpkg                dpkg         dpkg         dpkg
gcc             gcc,libc6-dev       gcc          gcc          gcc
ip              iproute2            iproute      iproute2     iproute2
iptables        iptables            iptables     iptables     iptables
mke2fs          e2fsprogs           e2fsprogs    e2fsprogs    e2fsprogs
nft             nftables            nftables     nftables     nftables
ovs-vswitchd    openvswitch-switch  openvswitch  openvswitch  openvswitch
patchelf        patchelf            patchelf     patchelf     patchelf
podman          podman,containernetworking-plugins,golang-github-containernetworking-plugin-dnsname - - -
qemu-system-x86_64 qemu-system-x86  qemu-system-x86  qemu-x86  qemu-system-x86
rpm             rpm                 rpm          rpm          rpm-tools
shellcheck      shellcheck          ShellCheck   ShellCheck   shellcheck
tc              iproute2            iproute-tc   iproute2     iproute2
'

missing=()
for program in "$@"; do
	command -v "$program" >/dev/null || missing+=("$program")
done
[ ${#missing[@]} -gt 0 ] || exit 0

fail() {
	echo "Cannot install ${missing[*]}: $1. Install by hand, then run this again." >&2
	exit 1
}

if command -v apt-get >/dev/null; then
	column=2 install=(env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends)
elif command -v dnf >/dev/null; then
	column=3 install=(dnf install -y)
elif command -v zypper >/dev/null; then
	column=4 install=(zypper --non-interactive install)
elif command -v pacman >/dev/null; then
	column=5 install=(pacman -S --needed --noconfirm)
else
	fail "there is no apt-get, dnf, zypper or pacman"
fi

packages=()
for program in "${missing[@]}"; do
	names=$(awk -v program="$program" -v column="$column" '$1 == program { print $column }' <<<"$table")
	if [ -z "$names" ] || [ "$names" = - ]; then
		fail "no package is known for $program"
	fi
	IFS=, read -ra names <<<"$names"
	packages+=("${names[@]}")
done

sudo=()
if [ "$(id -u)" != 0 ]; then
	command -v sudo >/dev/null || fail "this needs root, and there is no sudo"
	sudo=(sudo)
fi

echo "Missing: ${missing[*]}. Installing ${packages[*]} with the system's package manager${sudo[*]:+, using sudo}."
if [ "$column" = 2 ]; then
	"${sudo[@]}" apt-get update -qq
fi
"${sudo[@]}" "${install[@]}" "${packages[@]}"
