# wrap puts Sluice around the network that each node has. ovs makes its Open vSwitch
# network the pod network of a cluster that has none.
mode: wrap

image:
  repository: localhost/sluice
  tag: "" # the chart's appVersion
  digest: "" # such as sha256:..., which outranks the tag
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Keys of the sluice entry, such as {pace: "off"}.
settings: {}

ovs:
  # Keys of the sluice-ovs entry, such as {encryption: wireguard}, but not subnets or ipam.
  settings: {}
  networkPolicy: true
  # Open vSwitch, for the nodes that do not run their own.
  switch:
    enabled: true
    image:
      repository: "" # image.repository, followed by -switch
      tag: "" # the chart's appVersion
      digest: ""
      pullPolicy: IfNotPresent
    nodeSelector:
      kubernetes.io/os: linux
    affinity: {}
    tolerations:
      - operator: Exists
    podLabels: {}
    podAnnotations: {}
    updateStrategy: {} # a tenth of the nodes at a time, each new pod beside its old one
    resources: {} # asks for 200m of CPU and 128Mi, with no limits

# Settings that differ for the nodes with certain labels, such as
# {batch: {nodeSelector: {pool: batch}, settings: {pace: "off"}, ovs: {settings: {mtu: 8950}}}}.
pools: {}

# The key of a taint with which new nodes register. Each agent takes it off its node once Sluice is in force there.
startupTaint: ""

# The runtime's folders on each node.
cni:
  confDir: /etc/cni/net.d
  binDir: /opt/cni/bin

# These are for the agent's pods.
nodeSelector:
  kubernetes.io/os: linux
affinity: {}
tolerations:
  - operator: Exists
priorityClassName: system-node-critical
podLabels: {}
podAnnotations: {}
updateStrategy: {} # a tenth of the nodes at a time
extraVolumes: []
extraVolumeMounts: []
# If empty, the agent asks for 20m of CPU and 64Mi, and may use 256Mi, or 1Gi with mode ovs.
resources: {}
# More variables, such as {OTEL_EXPORTER_OTLP_ENDPOINT: "http://192.0.2.50:4318"}.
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
