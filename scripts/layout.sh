#!/usr/bin/env bash
# Lays out Sluice's files under $DESTDIR$PREFIX, for make install and for the
# packages alike, or takes them away again.
#
#   layout.sh install FOLDER-OF-PROGRAMS
#   layout.sh uninstall
set -euo pipefail
umask 022

checkout=$(dirname "$0")/..
prefix=${PREFIX:-/usr/local}
if [[ $prefix != /* ]]; then
	echo "PREFIX is '$prefix': use an absolute path, such as /usr/local." >&2
	exit 2
fi
prefix=${prefix%/}
root=${DESTDIR:-}$prefix
commands=(sluicectl sluice-agent)
programs=(sluice sluice-ovs sluice-nri sluice-standin "${commands[@]}")
unit=lib/systemd/system/sluice-agent.service

if [ "${1:-}" = uninstall ]; then
	rm -rf "$root/lib/sluice" "$root/share/doc/sluice"
	rm -f "$root/$unit" "${commands[@]/#/"$root/bin/"}" "$root/bin/kubectl-sluice"
	exit
fi

from=${2:?usage: layout.sh install FOLDER-OF-PROGRAMS | uninstall}
for program in "${programs[@]}"; do
	if [ ! -x "$from/$program" ]; then
		echo "$from/$program is missing: run make build first." >&2
		exit 1
	fi
done
if ! mkdir -p "$root"/{bin,lib/sluice,lib/systemd/system,share/doc/sluice/docs}; then
	echo "Cannot write to $root: use sudo make install, or choose another PREFIX." >&2
	exit 1
fi

# The commands look for the plugins in their own folder, and plugins don't belong on PATH.
install -m 755 "${programs[@]/#/"$from/"}" "$root/lib/sluice/"
for command in "${commands[@]}"; do
	ln -sfn "../lib/sluice/$command" "$root/bin/$command"
done
ln -sfn ../lib/sluice/sluicectl "$root/bin/kubectl-sluice"

text=$(<"$checkout/deploy/systemd/sluice-agent.service")
escaped=${prefix//%/%%}
text=${text//"=/usr/bin/sluice-agent"/"=\"$escaped/bin/sluice-agent\""}
printf '%s\n' "${text//"file:///usr/"/"file://${escaped// /%%20}/"}" >"$root/$unit"

install -m 644 "$checkout"/{LICENSE,README.md} "$root/share/doc/sluice/"
install -m 644 "$checkout"/docs/*.* "$root/share/doc/sluice/docs/"
