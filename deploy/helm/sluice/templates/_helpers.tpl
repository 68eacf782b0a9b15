{{/* The names are fixed: a node has one agent, and sluicectl finds it by this label. */}}
{{- define "sluice.labels" -}}
app.kubernetes.io/name: sluice
{{- end }}

{{/* Takes an image's values, and the chart. */}}
{{- define "sluice.image" -}}
{{- $tag := toJson (index . 0).tag | trimAll "\"" -}}
{{- if has $tag (list "" "null") }}{{ $tag = (index . 1).AppVersion }}{{ end -}}
{{ (index . 0).repository }}:{{ $tag }}{{ with (index . 0).digest }}@{{ . }}{{ end }}
{{- end }}

{{/* Takes the values of a DaemonSet's pods, and the start-up taint. "helm upgrade --reuse-values" leaves out those that the old chart lacked. */}}
{{- define "sluice.placement" -}}
{{- $pods := index . 0 -}}
{{- $all := dict "operator" "Exists" -}}
{{- $tolerations := ternary $pods.tolerations (list $all) (hasKey $pods "tolerations") -}}
{{- if not (has $all $tolerations) -}}
{{- /* A new node keeps these taints until our pods have run there. */ -}}
{{- range compact (list "node.kubernetes.io/not-ready" (index . 1)) -}}
{{- $tolerations = append $tolerations (dict "key" . "operator" "Exists") -}}
{{- end -}}
{{- end -}}
nodeSelector: {{ toJson ($pods.nodeSelector | default (dict "kubernetes.io/os" "linux")) }}
{{- with $pods.affinity }}
affinity: {{ toJson . }}
{{- end }}
tolerations: {{ toJson $tolerations }}
{{- end }}

{{/* Is empty unless the agents have WireGuard keys, which they put on their Nodes. */}}
{{- define "sluice.hasKeys" -}}
{{- if ne (dig "encryption" "" (.Values.ovs.settings | default dict) | default "off") "off" }}true{{ end -}}
{{- end }}

{{- define "sluice.settings" -}}
{{- $settings := deepCopy (.Values.settings | default dict) -}}
{{- if and (ne .Values.cni.confDir "/etc/cni/net.d") (not (hasKey $settings "confDir")) -}}
{{- $_ := set $settings "confDir" .Values.cni.confDir -}}
{{- end -}}
sluice.json: {{ printf "%s\n" (toJson $settings) | quote }}
pools.json: {{ printf "%s\n" (toJson (.Values.pools | default dict)) | quote }}
{{- range $name, $pool := .Values.pools }}
{{- if and $pool.ovs (ne $.Values.mode "ovs") }}
{{- fail (printf "pools.%s.ovs would not be used: set mode to ovs, or take it out" $name) }}
{{- end }}
{{- end }}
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
