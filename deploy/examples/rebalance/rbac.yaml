apiVersion: v1
kind: ServiceAccount
metadata:
  name: rebalance
---
# It may evict pods, which disruption budgets can refuse, and may not delete them.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: rebalance
rules:
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  - apiGroups: [""]
    resources: [namespaces, nodes, persistentvolumeclaims, pods]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create, update]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: rebalance
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: rebalance}
subjects:
  - {kind: ServiceAccount, name: rebalance, namespace: kube-system}
