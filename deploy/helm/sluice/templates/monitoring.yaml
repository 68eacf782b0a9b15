{{- if .Values.podMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: sluice-agent
  namespace: {{ .Release.Namespace }}
  {{- with .Values.podMonitor.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec:
  selector:
    matchLabels: {{- include "sluice.labels" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node}
{{- end }}
{{- if .Values.alerts.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: sluice
  namespace: {{ .Release.Namespace }}
  {{- with .Values.alerts.labels }}
  labels: {{ toJson . }}
  {{- end }}
spec: {{- .Files.Get "files/sluice.rules.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: sluice-dashboard
  namespace: {{ .Release.Namespace }}
  {{- with .Values.dashboard.labels }}
  labels: {{ toJson . }}
  {{- end }}
data:
  sluice.json: {{ .Files.Get "files/dashboard.json" | quote }}
{{- end }}
