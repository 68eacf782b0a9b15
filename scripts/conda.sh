#!/usr/bin/env bash
# Gets whichever of the named programs are not on PATH from conda-forge, and links them into bin/conda/bin.
set -euo pipefail
cd "$(dirname "$0")/.."
dir=$PWD/bin/conda
declare -A packages=([actionlint]=actionlint=1.7 [coredns]=coredns [helm]=kubernetes-helm=4 [syft]=syft=1.44)

for program in "$@"; do
	! PATH=$PATH:$dir/bin command -v "$program" >/dev/null || continue
	if ! command -v micromamba >/dev/null; then
		echo "Missing: $program. Put it on PATH, or put micromamba there and run this again." >&2
		exit 1
	fi
	echo "Installing ${packages[$program]} from conda-forge into $dir."
	micromamba create -y -q -p "$dir/$program" --override-channels -c conda-forge "${packages[$program]}"
	mkdir -p "$dir/bin"
	ln -sf "../$program/bin/$program" "$dir/bin/"
done
