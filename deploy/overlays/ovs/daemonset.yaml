- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --install=ovs
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --ovs-settings=/etc/sluice/sluice-ovs.json
- op: add
  path: /spec/template/spec/containers/0/args/-
  value: --network-policy

# For policies it keeps a little of every pod in the cluster.
- op: replace
  path: /spec/template/spec/containers/0/resources/limits/memory
  value: 1Gi

# Repair sets the node's network sysctls, which only a privileged container may write.
- op: replace
  path: /spec/template/spec/containers/0/securityContext
  value:
    runAsUser: 0
    readOnlyRootFilesystem: true
    privileged: true

# An ovs-vswitchd that is slow to answer may be busy or hung. Its entry in /proc tells which.
- op: add
  path: /spec/template/spec/hostPID
  value: true

# All of /run: Open vSwitch's folder there may be removed and made again when it
# restarts, and a mount of that folder alone would keep showing the old one.
- op: test
  path: /spec/template/spec/volumes/3/name
  value: run
- op: replace
  path: /spec/template/spec/volumes/3/hostPath
  value:
    path: /run
    type: Directory
- op: replace
  path: /spec/template/spec/containers/0/volumeMounts/3
  value:
    name: run
    mountPath: /run
    mountPropagation: HostToContainer
