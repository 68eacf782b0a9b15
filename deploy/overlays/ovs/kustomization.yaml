# Makes Sluice's Open vSwitch network the cluster's pod network. For nodes that
# do not run their own Open vSwitch, apply ../switch too.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - manifests.yaml
# The ConfigMap's name ends in a hash, so new settings roll out node by node.
configMapGenerator:
  - name: sluice
    files: [sluice.json, sluice-ovs.json, pools.json]
    options:
      labels:
        app.kubernetes.io/name: sluice
