# Open vSwitch, for nodes that do not run their own. It is apart from ../ovs, since running pods need it after that is deleted.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - manifests.yaml
