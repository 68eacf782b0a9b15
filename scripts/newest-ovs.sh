#!/usr/bin/env bash
# Unpacks the Open vSwitch of a newer Debian suite into bin/ovs-SUITE, and points it at its own libraries.
set -euo pipefail
cd "$(dirname "$0")/.."
suite=${1:?usage: $0 SUITE}
dir=$PWD/bin/ovs-$suite
[ ! -d "$dir/bin" ] || exit 0
scripts/need.sh patchelf
scripts/debian.sh "$suite" "$(go env GOHOSTARCH)" "$dir" openvswitch-switch

libraries=$dir/root/usr/lib/$(uname -m)-linux-gnu
loader=("$libraries"/ld-linux*.so.*)
mkdir -p "$dir/new"
for program in ovs-vswitchd ovsdb-server ovsdb-tool ovs-vsctl ovs-ofctl ovs-appctl ovs-dpctl; do
	cp "$(find "$dir/root/usr" -type f -perm -u+x -name "$program" -print -quit)" "$dir/new/"
	patchelf --set-interpreter "${loader[0]}" --force-rpath --set-rpath "$libraries" "$dir/new/$program"
done
mv "$dir/new" "$dir/bin"
