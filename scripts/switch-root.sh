#!/usr/bin/env bash
# Lays out the files of the switch's image in FOLDER: Debian's Open vSwitch and only the libraries that it
# links, with the licence and the record of each package that they are from, which scanners read.
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
arch=${1:?usage: $0 ARCH FOLDER} into=$(realpath -m "${2:?usage: $0 ARCH FOLDER}")
from=$PWD/bin/debian/switch-$arch
[ ! -d "$into" ] || [ "$into" -ot "$0" ] || [ "$into" -ot "$from/root" ] || exit 0
scripts/need.sh patchelf dpkg
scripts/debian.sh trixie "$arch" "$from" openvswitch-switch base-files

new=$into.new
rm -rf "$into" "$new"
mkdir -p "$new"/{usr/{bin,lib},var/lib/dpkg/status.d}
cd "$from/root"
taken=()

# take copies a file to a path in the image, and then the libraries that it links.
take() {
	[ ! -e "$new/$2" ] || return 0
	install -D -m 755 "$1" "$new/$2"
	taken+=("./$(realpath --relative-to . "$1")")
	local name
	for name in $(patchelf --print-needed "$1"); do
		local found=(usr/lib/*-linux-gnu/"$name")
		take "${found[0]}" "${found[0]}"
	done
}

for program in ovs-vswitchd ovsdb-server ovsdb-tool ovs-vsctl ovs-ofctl ovs-appctl; do
	take "$(find usr -type f -perm -u+x -name $program -print -quit)" usr/bin/$program
done
ln -s usr/lib "$new/lib"
loader=$(patchelf --print-interpreter "$new/usr/bin/ovs-vswitchd")
found=(usr/lib/*-linux-gnu/"${loader##*/}")
mkdir -p "$new/${loader%/*}"
ln -sr "$new/${found[0]}" "$new/$loader"
install -D -m 644 -t "$new/usr/share/openvswitch" usr/share/openvswitch/vswitch.ovsschema

for package in "$from"/packages/*.deb; do
	files=$(dpkg-deb --fsys-tarfile "$package" | tar -t)
	grep -qxFf <(printf '%s\n' "${taken[@]}") <<<"$files" || continue
	name=$(dpkg-deb --field "$package" Package)
	dpkg-deb --field "$package" >"$new/var/lib/dpkg/status.d/$name"
	install -D -m 644 -t "$new/usr/share/doc/$name" "usr/share/doc/$name/copyright"
done
cp -r usr/share/common-licenses "$new/usr/share/"
install -D -m 644 usr/lib/os-release "$new/etc/os-release"
mv "$new" "$into"
