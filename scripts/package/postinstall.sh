#!/bin/sh
# After an upgrade, an agent that was running goes on as the new one.
if [ -d /run/systemd/system ] && [ -z "${DPKG_ROOT:-}" ]; then
	systemctl daemon-reload || true
	systemctl try-restart sluice-agent.service || true
fi
