#!/usr/bin/env bash
# Unpacks packages of a Debian suite into FOLDER/root, with all that they depend on, and keeps them in
# FOLDER/packages. Nothing is installed or run, and the machine's own package lists are left alone.
set -euo pipefail
if [ $# -lt 4 ]; then
	echo "usage: $0 SUITE ARCH FOLDER PACKAGE..." >&2
	exit 2
fi
suite=$1 arch=$2 dir=$(realpath -m "$3")
shift 3
[ ! -d "$dir/root" ] || exit 0

# known prints where this machine's apt gets the archive with a label.
known() {
	# shellcheck disable=SC2016 # apt expands this
	apt-get indextargets --format '$(REPO_URI)' "Label: $1" 2>/dev/null | sed -n 1p || true
}
mirror=$(known Debian) security=$(known Debian-Security)
keyring=/usr/share/keyrings/debian-archive-keyring.gpg
if [ -z "$mirror" ] || [ -z "$security" ]; then
	echo "Cannot get $1 from Debian $suite: apt knows no mirror of Debian and of its security updates. Run apt-get update, on Debian or in a container of it." >&2
	exit 1
fi
rm -rf "$dir"/{apt,packages,new}
mkdir -p "$dir"/{apt/lists,packages}/partial "$dir/new"
echo "deb [signed-by=$keyring] $mirror $suite main" >"$dir/apt/sources.list"
[ "$suite" = sid ] || echo "deb [signed-by=$keyring] $security $suite-security main" >>"$dir/apt/sources.list"
apt=(apt-get -qq -o "Dir::Etc::SourceList=$dir/apt/sources.list" -o Dir::Etc::SourceParts=/nonexistent -o "Dir::State::Lists=$dir/apt/lists"
	-o Dir::State::status=/dev/null -o "Dir::Cache=$dir/apt" -o "Dir::Cache::Archives=$dir/packages" -o APT::Sandbox::User=root -o Debug::NoLocking=true
	-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o Acquire::Languages=none -o APT::Update::Error-Mode=any)
echo "Unpacking $1 from Debian $suite into $dir."
"${apt[@]}" update
"${apt[@]}" install --download-only --no-install-recommends -y "$@"
for package in "$dir"/packages/*.deb; do
	dpkg-deb -x "$package" "$dir/new"
done
rm -rf "$dir/apt"
mv "$dir/new" "$dir/root"
