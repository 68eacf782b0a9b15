# Puts Sluice around the network that each node already has.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - manifests.yaml
# The ConfigMap's name ends in a hash, so new settings roll out node by node.
configMapGenerator:
  - name: sluice
    files: [sluice.json, pools.json]
    options:
      labels:
        app.kubernetes.io/name: sluice
