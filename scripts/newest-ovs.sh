#!/usr/bin/env bash
# Unpacks the Open vSwitch of a newer Debian suite into bin/ovs-SUITE, with the libraries
# that it needs. Nothing is installed, and the machine's own package lists are left alone.
set -euo pipefail
cd "$(dirname "$0")/.."
suite=${1:?usage: $0 SUITE}
dir=$PWD/bin/ovs-$suite
[ ! -d "$dir/bin" ] || exit 0
scripts/need.sh patchelf

# shellcheck disable=SC2016 # apt expands these
mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Label: Debian' 2>/dev/null | sed -n 1p)
if [ -z "$mirror" ]; then
	echo "Cannot get Open vSwitch from $suite: apt knows no Debian mirror. On Debian, run apt-get update." >&2
	exit 1
fi
rm -rf "$dir"
mkdir -p "$dir"/apt/{lists,archives}/partial "$dir/root"
echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$dir/apt/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/apt/sources.list" -o Dir::Etc::SourceParts=/nonexistent -o "Dir::State::Lists=$dir/apt/lists"
	-o Dir::State::status=/dev/null -o "Dir::Cache=$dir/apt" -o "Dir::Cache::Archives=$dir/apt/archives" -o APT::Sandbox::User=root -o Debug::NoLocking=true)
echo "Unpacking Open vSwitch from Debian $suite into $dir."
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends -y openvswitch-switch
for package in "$dir"/apt/archives/*.deb; do
	dpkg-deb -x "$package" "$dir/root"
done

libraries=$dir/root/usr/lib/$(uname -m)-linux-gnu
loader=("$libraries"/ld-linux*.so.*)
mkdir "$dir/new"
for program in ovs-vswitchd ovsdb-server ovsdb-tool ovs-vsctl ovs-ofctl ovs-appctl ovs-dpctl; do
	cp "$(find "$dir/root/usr" -type f -perm -u+x -name "$program" -print -quit)" "$dir/new/"
	patchelf --set-interpreter "${loader[0]}" --force-rpath --set-rpath "$libraries" "$dir/new/$program"
done
rm -rf "$dir/apt"
mv "$dir/new" "$dir/bin"
