#!/bin/sh
# dpkg passes "remove", and rpm "0", unless this is an upgrade. The plugins that
# "sluicectl install" copied are not the package's, so pods go on starting.
if [ "$1" = remove ] || [ "$1" = 0 ]; then
	if [ -d /run/systemd/system ] && [ -z "${DPKG_ROOT:-}" ]; then
		systemctl disable --now sluice-agent.service || true
	fi
fi
