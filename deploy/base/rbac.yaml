apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-agent
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-agent
rules:
  - apiGroups: [""]
    resources: [events]
    verbs: [create]
  # Pacing goes by the probes and the priority classes of the node's pods.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: sluice-agent
subjects:
  - kind: ServiceAccount
    name: sluice-agent
