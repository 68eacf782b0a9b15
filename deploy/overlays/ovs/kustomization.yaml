# Makes Sluice's Open vSwitch network the cluster's pod network. Each node runs
# its own Open vSwitch, from its distribution.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../../base
configMapGenerator:
  - name: sluice
    behavior: merge
    files:
      - sluice-ovs.json
patches:
  - path: daemonset.yaml
    target:
      kind: DaemonSet
  - target:
      kind: ClusterRole
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [nodes], verbs: [list, watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [policy.networking.k8s.io], resources: [clusternetworkpolicies], verbs: [list, watch]}}
      - {op: add, path: /rules/-, value: {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}}
