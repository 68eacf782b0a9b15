# Made from the chart by "make overlays". Do not edit.
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sluice-agent
  namespace: kube-system
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sluice
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
