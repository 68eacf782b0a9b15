# An agent that is told to stop looks at its own DaemonSet, to tell an upgrade from a removal.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice
rules:
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [sluice-agent]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: sluice-agent
subjects:
  - kind: ServiceAccount
    name: sluice-agent
    namespace: kube-system
