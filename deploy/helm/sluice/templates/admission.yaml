{{- if or .Values.startupTaint (include "sluice.hasKeys" .) -}}
{{- if not (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
{{- fail "startupTaint and encryption need Kubernetes 1.30, before which each agent would get to change every Node: take them out" -}}
{{- end -}}
{{- $key := ternary "sluice-cni.github.io/wireguard-key" "" (ne (include "sluice.hasKeys" .) "") -}}
{{- $before := "oldObject.metadata.?annotations.orValue({})" -}}
{{- $after := "object.metadata.?annotations.orValue({})" -}}
# RBAC can only let the agents change all of every Node. This leaves each one taint and one annotation of its own.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: sluice-agent
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: by-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:sluice-agent"
  validations:
    - message: a Sluice agent may change only its own Node
      expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: a Sluice agent may only remove the start-up taint, and set its WireGuard key
      expression: >-
        (object.spec.?taints == oldObject.spec.?taints
        || object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != {{ .Values.startupTaint | default "" | quote }}))
        && {{ $before }}.all(k, k in {{ $after }})
        && {{ $after }}.all(k, k == {{ quote $key }} || k in {{ $before }} && {{ $before }}[k] == {{ $after }}[k])
        {{- range list "spec.?unschedulable" "spec.?podCIDRs" "spec.?providerID" "metadata.?labels" "metadata.?ownerReferences" "metadata.?finalizers" }}
        && object.{{ . }} == oldObject.{{ . }}
        {{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: sluice-agent
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  policyName: sluice-agent
  validationActions: [Deny]
{{- end }}
