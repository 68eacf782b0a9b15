# Puts Sluice around the network that each node already has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../../base
  - rbac.yaml
patches:
  - target:
      kind: DaemonSet
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --install=wrap}
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --daemonset=$(NAMESPACE)/sluice-agent}
      - op: add
        path: /spec/template/spec/containers/0/env/-
        value: {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
  # To see whether the DaemonSet's nodeSelector still matches.
  - target:
      kind: ClusterRole
    patch: |
      - {op: add, path: /rules/-, value: {apiGroups: [""], resources: [nodes], verbs: [get]}}
