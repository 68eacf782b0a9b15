# Open vSwitch for a node that has none. The context is a folder with sluice-switch and, in switch/, what
# scripts/switch-root.sh lays out. "make image" builds it, with no Docker engine.
FROM scratch
LABEL org.opencontainers.image.title="Sluice's switch" \
      org.opencontainers.image.description="Open vSwitch from Debian, restarted without losing a packet"
COPY switch /
COPY sluice-switch /usr/bin/
ENV PATH=/usr/bin OVS_RUNDIR=/run/openvswitch
ENTRYPOINT ["/usr/bin/sluice-switch"]
