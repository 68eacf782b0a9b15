#!/usr/bin/env bash
# Packs the programs that make dist has built in bin/dist/ARCH into dist/.
#
#   dist.sh VERSION ARCH...
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
checkout=$PWD

# The same commit gives the same files.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# package_version turns what git describe prints into a version that dpkg and
# rpm accept, and sort as people would.
package_version() {
	local tag='^v?([0-9]+\.[0-9]+\.[0-9]+)(-(alpha|beta|rc)\.?[0-9]*)?(-(.+))?$'
	if [[ $1 =~ $tag ]]; then
		local later=${BASH_REMATCH[5]//[^A-Za-z0-9]/.}
		echo "${BASH_REMATCH[1]}${BASH_REMATCH[2]/-/\~}${later:++$later}"
	else
		echo "0.0.0+$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).${1//[^A-Za-z0-9]/.}"
	fi
}

PACKAGE_VERSION=$(package_version "${1:?usage: dist.sh VERSION ARCH...}")
export PACKAGE_VERSION
shift

work=$checkout/bin/dist/work
rm -rf "$work"
mkdir -p "$work/out"
trap 'rm -rf "$work"' EXIT

# pack PARENT FOLDER ARCHIVE
pack() {
	tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" -cf - "$2" | gzip -n >"$work/out/$3"
}

for arch in "$@"; do
	stage=$work/$arch
	DESTDIR=$stage PREFIX=/usr scripts/layout.sh install "bin/dist/$arch"
	cp scripts/package/*.sh "$stage/"
	for format in deb rpm; do
		(cd "$stage" && PACKAGE_ARCH=$arch "$checkout/bin/dist/nfpm" package --config "$checkout/scripts/package/nfpm.yaml" --packager $format --target "$work/out/" >/dev/null)
	done

	name=sluice_${PACKAGE_VERSION}_linux_$arch
	mkdir "$stage/$name"
	cp -r "$stage"/usr/{lib/sluice,lib/systemd/system,share/doc/sluice}/* "$stage/$name/"
	ln -s sluicectl "$stage/$name/kubectl-sluice"
	pack "$stage" "$name" "$name.tar.gz"
done

# Helm wants a semantic version, which marks a release candidate with a hyphen.
chart_version=${PACKAGE_VERSION/\~/-}
cp -rL deploy/helm/sluice "$work/sluice"
sed -i "s/^version: .*/version: $chart_version/" "$work/sluice/Chart.yaml"
pack "$work" sluice "sluice-$chart_version.tgz"

(cd "$work/out" && sha256sum sluice* >SHA256SUMS)
mkdir -p dist
rm -f dist/sluice*.{deb,rpm,tar.gz,tgz}
mv "$work"/out/* dist/
cat dist/SHA256SUMS
