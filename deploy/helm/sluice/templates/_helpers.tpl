{{/* The names are fixed: a node has one agent, and sluicectl finds it by this label. */}}
{{- define "sluice.labels" -}}
app.kubernetes.io/name: sluice
{{- end }}

{{- define "sluice.settings" -}}
{{- $settings := deepCopy (.Values.settings | default dict) -}}
{{- if and (ne .Values.cni.confDir "/etc/cni/net.d") (not (hasKey $settings "confDir")) -}}
{{- $_ := set $settings "confDir" .Values.cni.confDir -}}
{{- end -}}
sluice.json: {{ printf "%s\n" (toJson $settings) | quote }}
{{- if eq .Values.mode "ovs" }}
sluice-ovs.json: {{ printf "%s\n" (toJson (.Values.ovs.settings | default dict)) | quote }}
{{- else if .Values.ovs.settings }}
{{- fail "ovs.settings would not be used: set mode to ovs, or take them out" }}
{{- end }}
{{- end }}

{{/* The name ends in a hash, so new settings roll out node by node. */}}
{{- define "sluice.configMap" -}}
sluice-{{ include "sluice.settings" . | sha256sum | trunc 10 }}
{{- end }}
