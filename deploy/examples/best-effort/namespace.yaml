apiVersion: v1
kind: Namespace
metadata:
  name: batch
---
# The API server refuses every pod here that requests or limits CPU or memory.
apiVersion: v1
kind: ResourceQuota
metadata:
  name: best-effort-only
  namespace: batch
spec:
  scopes: [NotBestEffort]
  hard:
    pods: "0"
