# wrap puts Sluice around the network that each node has. ovs makes its Open vSwitch
# network the pod network of a cluster that has none.
mode: wrap

image:
  repository: localhost/sluice
  tag: latest
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Keys of the sluice entry, such as {pace: "off"}.
settings: {}

ovs:
  # Keys of the sluice-ovs entry, such as {isolateNamespaces: true}, but not subnets or ipam.
  settings: {}
  networkPolicy: true

# The runtime's folders on each node.
cni:
  confDir: /etc/cni/net.d
  binDir: /opt/cni/bin

nodeSelector:
  kubernetes.io/os: linux

# If empty, the agent asks for 20m of CPU and 64Mi, and may use 256Mi, or 1Gi with mode ovs.
resources: {}

# More variables for the agent, such as {OTEL_EXPORTER_OTLP_ENDPOINT: "http://192.0.2.50:4318"}.
env: {}

# The first two need the Prometheus Operator. Give them the labels that your Prometheus selects.
podMonitor:
  enabled: false
  labels: {}
alerts:
  enabled: false
  labels: {}
dashboard:
  enabled: false
  labels:
    grafana_dashboard: "1"
