#!/usr/bin/env bash
# Builds a Containerfile into an archive that containerd, Docker, Podman and
# skopeo all read. It needs no engine, and its image store is a temporary one.
set -euo pipefail
if [ $# != 4 ]; then
	echo "usage: $0 CONTAINERFILE CONTEXT NAME:TAG ARCHIVE" >&2
	exit 2
fi
file=$1 context=$2 name=$3 archive=$4

store=$(mktemp -d)
# Left to itself, buildah makes /etc/cni/net.d on this machine.
printf '[network]\nnetwork_config_dir = "%s"\n' "$store/net" >"$store/containers.conf"
export CONTAINERS_CONF=$store/containers.conf
buildah=(buildah --root "$store/root" --runroot "$store/run" --storage-driver vfs)
trap '"${buildah[@]}" rmi --all --force >/dev/null || true; rm -rf "$store"' EXIT

"${buildah[@]}" build --quiet --isolation chroot --timestamp 0 --arch "$(go env GOARCH)" \
	--file "$file" --tag "$name" "$context" >/dev/null
"${buildah[@]}" push --quiet "$name" "docker-archive:$store/image.tar:$name"
mkdir -p "$(dirname "$archive")"
mv "$store/image.tar" "$archive"
echo "Wrote $name to $archive"
