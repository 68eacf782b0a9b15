# For clusters that run the Prometheus Operator. Apply it beside one of the overlays.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kube-system
resources:
  - manifests.yaml
# Grafana's sidecar loads the ConfigMaps that have this label.
configMapGenerator:
  - name: sluice-dashboard
    files:
      - sluice.json=dashboard.json
    options:
      disableNameSuffixHash: true
      labels:
        grafana_dashboard: "1"
