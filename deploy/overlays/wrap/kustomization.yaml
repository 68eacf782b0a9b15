# Puts Sluice around the network that each node already has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - ../../base
patches:
  - target:
      kind: DaemonSet
    patch: |
      - {op: add, path: /spec/template/spec/containers/0/args/-, value: --install=wrap}
