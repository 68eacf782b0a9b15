# Makes the namespace "batch" best-effort only. On the Open vSwitch network,
# name ../../overlays/ovs in place of the first resource.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../overlays/wrap
  - namespace.yaml
configMapGenerator:
  # Sluice queues the namespace's pods as best-effort, whatever they ask for.
  - name: sluice
    namespace: kube-system
    behavior: merge
    files:
      - sluice.json
