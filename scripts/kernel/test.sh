#!/usr/bin/env bash
# Usage: test.sh PATTERN SKIP PACKAGE...
#
# Runs in the guest the tests that match PATTERN and not SKIP, of packages built as
# bin/kernel/NAME.test. It fails unless some ran and all passed.
set -euo pipefail
pattern=$1 skip=$2
shift 2
if [ ! -x /guest/load ]; then
	echo "This is for the guest: run make test-kernel." >&2
	exit 2
fi
checkout=$PWD log=$(mktemp) status=0
# The kernel looks for a module named after each link that is asked about and gone, which under emulation stalls the switch.
cat >/tmp/load <<'SCRIPT'
#!/guest/sh
case "$3" in
netdev-* | slc*) exit 1 ;;
*wireguard) [ ! -e /tmp/no-wireguard ] || exit 1 ;; # for the test of a node without it
esac
exec /guest/load "$@"
SCRIPT
chmod +x /tmp/load
echo /tmp/load >/proc/sys/kernel/modprobe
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
