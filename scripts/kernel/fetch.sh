#!/usr/bin/env bash
# Unpacks Debian's kernel and a static busybox into bin/kernel/root. Nothing is
# installed, so this machine's own kernel and boot loader are left alone.
set -euo pipefail
cd "$(dirname "$0")/../.."
dir=$PWD/bin/kernel
[ ! -d "$dir/root" ] || exit 0

fail() {
	echo "Cannot get a kernel: $1." >&2
	exit 1
}

[ "$(uname -m)" = x86_64 ] || fail "the guest runs this machine's programs, so this needs an x86-64 machine"
scripts/need.sh dpkg

# The full kernel, since the cloud one has no 9p.
download() (
	image=$(apt-cache depends linux-image-amd64 2>/dev/null | awk '$1 == "Depends:" && $2 ~ /^linux-image-/ { print $2 }')
	[ -n "$image" ] || exit 1
	echo "Downloading $image and busybox-static into $dir."
	rm -rf "$dir/partial"
	mkdir -p "$dir/partial" && cd "$dir/partial" && apt-get download -qq "$image" busybox-static && mv "$dir/partial" "$dir/packages"
)
if [ ! -d "$dir/packages" ] && ! download; then
	fail "apt does not offer linux-image-amd64. On Debian, run apt-get update. Elsewhere, put Debian's linux-image-VERSION-amd64 and busybox-static packages in $dir/packages"
fi

new=$dir/root.new
rm -rf "$new"
mkdir -p "$new/usr/bin" "$new/usr/lib"
for package in "$dir"/packages/*.deb; do
	dpkg-deb -x "$package" "$new"
done
# Older packages have these outside /usr.
[ ! -d "$new/lib/modules" ] || mv "$new/lib/modules" "$new/usr/lib/"
[ ! -f "$new/bin/busybox" ] || mv "$new/bin/busybox" "$new/usr/bin/"

modules=("$new"/usr/lib/modules/*)
"$new/usr/bin/busybox" depmod -b "$new/usr" "$(basename "${modules[0]}")"
mv "$new" "$dir/root"
