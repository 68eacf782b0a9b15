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
  # To see whether the DaemonSet's nodeSelector still matches.
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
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
---
# An agent that is told to stop looks at its own DaemonSet, to tell an upgrade from a removal.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-agent
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [sluice-agent]
    verbs: [get, list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-agent
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sluice-agent
subjects:
  - kind: ServiceAccount
    name: sluice-agent
