apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-agent
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Pacing goes by the probes and the priority classes of the node's pods.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # To see which pool the node is in, and whether the DaemonSet still selects it.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
  {{- if or .Values.startupTaint (include "sluice.hasKeys" .) }}
  - {apiGroups: [""], resources: [nodes], verbs: [patch]}
  {{- end }}
  {{- if eq .Values.mode "ovs" }}
  - {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [networkpolicies], verbs: [list, watch]}
  - {apiGroups: [policy.networking.k8s.io], resources: [clusternetworkpolicies], verbs: [list, watch]}
  - {apiGroups: [networking.k8s.io], resources: [servicecidrs], verbs: [list]}
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-agent
  labels: {{- include "sluice.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-agent}
subjects:
  - {kind: ServiceAccount, name: sluice-agent, namespace: {{ .Release.Namespace }}}
---
# An agent that is told to stop looks at its own DaemonSet, to tell an upgrade from a removal.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [sluice-agent], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-agent}
subjects:
  - {kind: ServiceAccount, name: sluice-agent, namespace: {{ .Release.Namespace }}}
