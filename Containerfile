# The node agent, with the plugins that it installs. The context is a folder of
# the static programs, with the CNI project's in reference/:
#
#   make build reference && docker build -f Containerfile -t localhost/sluice bin
#
# "make image" builds the same with no engine.
FROM scratch
LABEL org.opencontainers.image.title="Sluice" \
      org.opencontainers.image.description="Bounded, fair and timed pod network set-up" \
      org.opencontainers.image.licenses="Apache-2.0"
COPY sluice sluice-ovs sluicectl sluice-agent reference/ /usr/local/bin/
ENV PATH=/usr/local/bin
ENTRYPOINT ["/usr/local/bin/sluice-agent"]
