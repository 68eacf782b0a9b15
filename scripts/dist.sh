#!/usr/bin/env bash
# Packs the programs that make dist has built in bin/dist/ARCH into dist/.
#
#   dist.sh VERSION REPOSITORY ARCH...
set -euo pipefail
umask 022
cd "$(dirname "$0")/.."
checkout=$PWD

# The same commit gives the same files.
SOURCE_DATE_EPOCH=${SOURCE_DATE_EPOCH:-$(git log -1 --format=%ct 2>/dev/null || date +%s)}
export SOURCE_DATE_EPOCH

# package_version turns what git describe prints into a version that dpkg and
# rpm accept, and sort as people would. With no tag, it comes before the chart's own.
package_version() {
	local tag='^v?([0-9]+\.[0-9]+\.[0-9]+)(-(alpha|beta|rc)\.?[0-9]*)?(-(.+))?$'
	if [[ $1 =~ $tag ]]; then
		local later=${BASH_REMATCH[5]//[^A-Za-z0-9]/.}
		echo "${BASH_REMATCH[1]}${BASH_REMATCH[2]/-/\~}${later:++$later}"
	else
		echo "$(sed -n 's/^version: //p' deploy/helm/sluice/Chart.yaml)~0.$(date -u -d "@$SOURCE_DATE_EPOCH" +%Y%m%d%H%M%S).g${1//[^A-Za-z0-9]/.}"
	fi
}

PACKAGE_VERSION=$(package_version "${1:?usage: dist.sh VERSION REPOSITORY ARCH...}")
export PACKAGE_VERSION
repository=$2
shift 2

work=$checkout/bin/dist/work
rm -rf "$work"
mkdir -p "$work/out"
trap 'rm -rf "$work"' EXIT

# pack PARENT FOLDER ARCHIVE
pack() {
	tar -C "$1" --sort=name --owner=0 --group=0 --numeric-owner --mtime="@$SOURCE_DATE_EPOCH" --mode=u=rwX,go=rX -cf - "$2" | gzip -n >"$work/out/$3"
}

for arch in "$@"; do
	stage=$work/$arch
	DESTDIR=$stage PREFIX=/usr scripts/layout.sh install "bin/dist/$arch"
	cp scripts/package/*.sh "$stage/"
	find "$stage" -exec touch -h -d "@$SOURCE_DATE_EPOCH" {} +
	for format in deb rpm; do
		(cd "$stage" && PACKAGE_ARCH=$arch "$checkout/bin/dist/nfpm" package --config "$checkout/scripts/package/nfpm.yaml" --packager $format --target "$work/out/" >/dev/null)
	done

	name=sluice_${PACKAGE_VERSION}_linux_$arch
	mkdir "$stage/$name"
	cp -r "$stage"/usr/{lib/sluice,lib/systemd/system,share/doc/sluice}/* "$stage/$name/"
	ln -s sluicectl "$stage/$name/kubectl-sluice"
	pack "$stage" "$name" "$name.tar.gz"
done

# Helm wants a semantic version, which marks a release candidate with a hyphen. An image's tag can have no plus sign.
version=${PACKAGE_VERSION/\~/-}
tag=${version/+/_}
cp -r deploy/helm/sluice "$work/sluice"
sed -i "s/^version: .*/version: $version/; s/^appVersion: .*/appVersion: \"$tag\"/; /^#/d" "$work/sluice/Chart.yaml"
sed -i "s|^  repository: localhost/sluice$|  repository: $repository|" "$work/sluice/values.yaml"
pack "$work" sluice "sluice-$version.tgz"

scripts/image.sh Containerfile bin/dist "$repository:$tag" "$work/out/sluice-image_$tag.tar" "$@"
scripts/image.sh switch.Containerfile bin/dist "$repository-switch:$tag" "$work/out/sluice-switch-image_$tag.tar" "$@"

# The SBOM has each program's Go modules and the switch's Debian packages. Its serial number and time would differ between runs.
mkdir "$work/all"
for arch in "$@"; do
	cp -al "bin/dist/$arch" "$work/all/"
done
PATH=$PATH:$checkout/bin/conda/bin SYFT_CHECK_FOR_APP_UPDATE=false SYFT_FORMAT_PRETTY=true SYFT_FILE_METADATA_SELECTION=none \
	env -C "$work/all" syft scan --quiet dir:. --source-name sluice --source-version "$version" --output cyclonedx-json |
	sed -E '/^ *"(serialNumber|timestamp)": /d' >"$work/out/sluice_$version.cdx.json"

(cd "$work/out" && LC_ALL=C && sha256sum sluice* >SHA256SUMS)
mkdir -p dist
rm -f dist/sluice*.{deb,rpm,tar.gz,tgz,cdx.json} dist/sluice*-image_*.tar
mv "$work"/out/* dist/
cat dist/SHA256SUMS
