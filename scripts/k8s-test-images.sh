#!/usr/bin/env bash
# Builds one image that stands for all those which Kubernetes' network tests run: agnhost, and Debian's shell and clients.
set -euo pipefail
cd "$(dirname "$0")/.."
archive=bin/e2e/k8s-tests.tar
[ ! $archive -nt "$0" ] || exit 0
scripts/debian.sh trixie "$(go env GOARCH)" bin/debian/k8s-tests bash base-files bind9-dnsutils coreutils curl dash grep hostname iproute2 libc-bin mawk netbase netcat-openbsd sed wget

root=bin/e2e/k8s-tests-root
trap 'rm -rf $root' EXIT
cp -al bin/debian/k8s-tests/root $root
rm -rf $root/usr/share/{doc,info,locale,man}
ln -s mawk $root/usr/bin/awk
ln -s nc.openbsd $root/usr/bin/nc
cp $root/usr/share/libc-bin/nsswitch.conf $root/etc/
cp bin/e2e/agnhost/agnhost $root/
source=$(go list -C tools/agnhost -m -f '{{.Dir}}' k8s.io/kubernetes)
install -m 644 "$source"/test/images/agnhost/porter/localhost.{crt,key} $root/
scripts/image.sh test/e2e/k8s-tests.Containerfile $root localhost/k8s-tests:latest $archive
