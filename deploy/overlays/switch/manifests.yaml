# Made from the chart by "make overlays". Do not edit.
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-switch
  namespace: kube-system
  labels: {"app.kubernetes.io/name":"sluice-switch"}
  annotations:
    # Running pods need it after the agents have gone. "sluicectl uninstall --cluster --purge" deletes it.
    helm.sh/resource-policy: keep
spec:
  selector:
    matchLabels: {"app.kubernetes.io/name":"sluice-switch"}
  # The new pod starts beside the old one and takes over from it. The old one stands by for a while.
  updateStrategy: {"rollingUpdate":{"maxSurge":"10%","maxUnavailable":0}}
  minReadySeconds: 10
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"sluice-switch"}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      # The plugins on the node look its daemons up by their process IDs.
      hostPID: true
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: switch
          image: "localhost/sluice-switch:latest"
          imagePullPolicy: IfNotPresent
          args:
            - --datapath=system
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
          # It has no other probe, since it restarts a daemon that dies or hangs by itself, and sooner.
          startupProbe:
            exec:
              command: [sluice-switch, --started]
            timeoutSeconds: 10
            periodSeconds: 2
            failureThreshold: 90
          # With no limits, since the node's new connections wait while it does.
          resources: {"requests":{"cpu":"200m","memory":"128Mi"}}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            privileged: true
          volumeMounts:
            - {name: run, mountPath: /run, mountPropagation: HostToContainer}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: run, hostPath: {path: /run, type: Directory}}
        - {name: tmp, emptyDir: {medium: Memory}}
