#!/usr/bin/env bash
# Builds a Containerfile into an archive that containerd, Docker, Podman and skopeo all read. It needs no engine, and
# its image store is a temporary one. Given architectures, it builds each from CONTEXT/ARCH into one OCI archive.
set -euo pipefail
if [ $# -lt 4 ]; then
	echo "usage: $0 CONTAINERFILE CONTEXT NAME:TAG ARCHIVE [ARCH...]" >&2
	exit 2
fi
file=$1 context=$2 name=$3 archive=$4
shift 4

store=$(mktemp -d)
# Left to itself, buildah makes /etc/cni/net.d on this machine.
printf '[network]\nnetwork_config_dir = "%s"\n' "$store/net" >"$store/containers.conf"
export CONTAINERS_CONF=$store/containers.conf
buildah=(buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs)
trap '"${buildah[@]}" rmi --all --force >/dev/null || true; rm -rf "$store"' EXIT

build=("${buildah[@]}" build --quiet --isolation chroot --timestamp 0 --file "$file")
if [ $# = 0 ]; then
	"${build[@]}" --arch "$(go env GOARCH)" --tag "$name" "$context" >/dev/null
	"${buildah[@]}" push --quiet "$name" "docker-archive:$store/image.tar:$name"
else
	for arch in "$@"; do
		"${build[@]}" --arch "$arch" --manifest "$name" "$context/$arch" >/dev/null
	done
	"${buildah[@]}" manifest push --quiet --all --format oci "$name" "oci:$store/oci:$name"
	tar -C "$store/oci" --sort=name --owner=0 --group=0 --numeric-owner --mtime=@0 --mode=u=rwX,go=rX -cf "$store/image.tar" blobs index.json oci-layout
fi
mkdir -p "$(dirname "$archive")"
mv "$store/image.tar" "$archive"
echo "Wrote $name to $archive"
