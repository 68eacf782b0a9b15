# Moves pods off crowded nodes with the Kubernetes descheduler. See docs/rebalancing.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - rbac.yaml
  - cronjob.yaml
images:
  - name: descheduler
    newName: registry.k8s.io/descheduler/descheduler
    newTag: v0.36.0
configMapGenerator:
  - name: rebalance
    files:
      - policy.yaml
