# shellcheck shell=bash
# On a kernel with no SCTP sockets, a container that would serve SCTP only waits, so that its pod gets ready.
if [[ -n ${!SERVE_SCTP_PORT_*} && ! -e /proc/net/sctp ]]; then
	exec /agnhost pause
fi
