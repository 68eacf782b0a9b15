#!/usr/bin/env bash
# Gets the programs that the end-to-end tests run. Those on PATH are used as
# they are; the rest go under bin/e2e, which the tests search too.
set -euo pipefail
cd "$(dirname "$0")/.."
dir=$PWD/bin/e2e
PATH=$PATH:$dir:$dir/conda/bin
mkdir -p "$dir/logs"

# absent prints those of its arguments that are not on PATH.
absent() {
	for program in "$@"; do
		command -v "$program" >/dev/null || echo "$program"
	done
}

# unpack takes programs out of a Debian package without installing it, which
# would start its daemon on this machine.
unpack() (
	package=$1 into=$2
	shift 2
	command -v apt-get >/dev/null || exit 1
	echo "Unpacking $* from the package $package into $into."
	scratch=$(mktemp -d)
	trap 'rm -rf "$scratch"' EXIT
	cd "$scratch" && apt-get download -qq "$package" 2>/dev/null && dpkg-deb -x ./*.deb . || exit 1
	mkdir -p "$into" && { cd usr/bin 2>/dev/null || cd bin; } && mv "$@" "$into"
)

kubernetes=(etcd kube-apiserver kube-controller-manager kube-scheduler kubelet kube-proxy kubectl runc)
if [ -n "$(absent "${kubernetes[@]}")" ] && command -v micromamba >/dev/null; then
	echo "Installing Kubernetes, etcd and runc from conda-forge into $dir/conda."
	micromamba create -y -q -p "$dir/conda" --override-channels -c conda-forge \
		kubernetes-server=1.34 kubernetes-node=1.34 kubernetes-client=1.34 etcd runc
fi

scripts/conda.sh coredns helm

# build_containerd builds the one that a module of tools pins into a folder.
build_containerd() {
	[ ! -x "$2/containerd" ] || return 0
	echo "Building containerd into $2."
	CGO_ENABLED=0 go build -C "tools/$1" -tags no_btrfs,no_devmapper,no_zfs -o "$2/" tool
}

# The tests need a containerd whose containers can wait in a hook, one with NRI whose cannot, and one with no NRI.
version=$(containerd --version 2>/dev/null || true)
build_containerd e2e "$dir"
build_containerd containerd-2.2 "$dir/containerd-2.2"
old=$dir/containerd-1.6
if [ ! -e "$old/containerd" ]; then
	if [[ $version == *" 1.6."* || $version == *" v1.6."* ]]; then
		mkdir -p "$old"
		ln -sf "$(command -v containerd)" "$(command -v ctr)" "$(command -v containerd-shim-runc-v2)" "$old"
	elif [[ $(apt-cache policy containerd 2>/dev/null) == *"Candidate: 1.6."* ]]; then
		unpack containerd "$old" containerd ctr containerd-shim-runc-v2 || true
	fi
fi
if [ -n "$(absent prometheus)" ]; then
	unpack prometheus "$dir" prometheus || true
fi
if [ -n "$(absent promtool)" ]; then
	unpack prometheus "$dir" promtool || unpack promtool "$dir" promtool || true
fi
if [ ! -e "$dir/busybox/busybox" ]; then
	unpack busybox-static "$dir/busybox" busybox || true
fi
if [ ! -e "$dir/agnhost/bash-static" ]; then
	unpack bash-static "$dir/agnhost" bash-static || true
fi

go mod download sigs.k8s.io/network-policy-api
api=$(go list -m -f '{{.Dir}}' sigs.k8s.io/network-policy-api)
install -m 644 "$api/config/crd/experimental/policy.networking.k8s.io_clusternetworkpolicies.yaml" "$dir/clusternetworkpolicies.yaml"
install -m 644 "$api/conformance/base/manifests.yaml" "$dir/conformance-pods.yaml"

status=0
missing=$(absent "${kubernetes[@]}" | xargs)
if [ -n "$missing" ]; then
	echo "Missing: $missing. Put them on PATH, or put micromamba there and run this again." >&2
	status=1
fi
if [ -n "$(absent prometheus promtool)" ]; then
	echo "Missing: prometheus or promtool. Both come with Prometheus; put them on PATH." >&2
	status=1
fi
if [ ! -e "$old/containerd" ]; then
	echo "Missing: containerd 1.6. Put its containerd, ctr and containerd-shim-runc-v2 in $old." >&2
	status=1
fi
if [ ! -e "$dir/busybox/busybox" ]; then
	echo "Missing: a static busybox. Put one in $dir/busybox." >&2
	status=1
fi
exit $status
