# What both overlays share. Apply one of those, not this.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
labels:
  - pairs:
      app.kubernetes.io/name: sluice
    includeSelectors: true
resources:
  - rbac.yaml
  - daemonset.yaml
# The ConfigMap's name ends in a hash, so new settings roll out node by node.
configMapGenerator:
  - name: sluice
    files:
      - sluice.json
