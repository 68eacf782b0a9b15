{{- if .Values.startupTaint -}}
{{- if not (semverCompare ">=1.30-0" .Capabilities.KubeVersion.Version) -}}
{{- fail "startupTaint needs Kubernetes 1.30, before which each agent would get to change every Node: take it out" -}}
{{- end -}}
# RBAC can only let the agents change all of every Node. This leaves each the removal of one taint from its own.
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
    - message: a Sluice agent may only remove the start-up taint
      expression: >-
        object.spec.?taints.orValue([]) == oldObject.spec.?taints.orValue([]).filter(t, t.key != {{ quote .Values.startupTaint }})
        {{- range list "spec.?unschedulable" "spec.?podCIDRs" "spec.?providerID" "metadata.?labels" "metadata.?annotations" "metadata.?ownerReferences" "metadata.?finalizers" }}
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
