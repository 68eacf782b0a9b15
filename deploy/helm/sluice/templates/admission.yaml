{{- if or .Values.startupTaint (include "sluice.hasKeys" .) -}}
{{- if not (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
{{- fail "startupTaint and encryption need Kubernetes 1.30, before which each agent would get to change every Node: take them out" -}}
{{- end -}}
{{- $key := ternary "sluice-cni.github.io/wireguard-key" "" (ne (include "sluice.hasKeys" .) "") -}}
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
  variables:
    - {name: taints, expression: "oldObject.spec.?taints.orValue([])"}
    - {name: before, expression: "oldObject.metadata.?annotations.orValue({})"}
    - {name: after, expression: "object.metadata.?annotations.orValue({})"}
  validations:
    - message: a Sluice agent may change only its own Node
      expression: object.metadata.name in request.userInfo.?extra[?"authentication.kubernetes.io/node-name"].orValue([])
    - message: a Sluice agent may only remove the start-up taint, and set its WireGuard key
      expression: >-
        object.spec.?taints.orValue([]) in [variables.taints, variables.taints.filter(t, t.key != {{ .Values.startupTaint | default "" | quote }})]
        && variables.before.all(k, k in variables.after)
        && variables.after.all(k, k == {{ quote $key }} || k in variables.before && variables.before[k] == variables.after[k])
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
