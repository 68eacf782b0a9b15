apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "sluice.configMap" . }}
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
data: {{- include "sluice.settings" . | nindent 2 }}
