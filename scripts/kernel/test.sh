#!/usr/bin/env bash
# Usage: test.sh PATTERN SKIP PACKAGE...
#
# Runs in the guest the tests that match PATTERN and not SKIP, of packages built as
# bin/kernel/NAME.test. It fails unless some ran and all passed.
set -euo pipefail
pattern=$1 skip=$2
shift 2
checkout=$PWD log=$(mktemp) status=0
for package in "$@"; do
	cd "$checkout/$package"
	SLUICE_TEST_DATAPATH=system "$checkout/bin/kernel/${package##*/}.test" -test.v -test.timeout 45m -test.run "$pattern" -test.skip "$skip" | tee -a "$log" || status=$?
done
[ "$status" = 0 ] || exit "$status"
if ! passed=$(grep -c '^--- PASS' "$log"); then
	echo "No test matches $pattern." >&2
	exit 1
fi
echo "ok: $passed passed on the kernel datapath of Linux $(uname -r)."
