# Made from the chart by "make overlays". Do not edit.
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: sluice-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: sluice
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice
rules:
  - {apiGroups: [""], resources: [events], verbs: [create]}
  # Pacing goes by the probes and the priority classes of the node's pods.
  - {apiGroups: [""], resources: [pods], verbs: [list, watch]}
  # To see which pool the node is in, and whether the DaemonSet still selects it.
  - {apiGroups: [""], resources: [nodes], verbs: [get]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: sluice-agent
  labels:
    app.kubernetes.io/name: sluice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: sluice-agent}
subjects:
  - {kind: ServiceAccount, name: sluice-agent, namespace: kube-system}
---
# An agent that is told to stop looks at its own DaemonSet, to tell an upgrade from a removal.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: sluice-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: sluice
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [sluice-agent], verbs: [get, list, watch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: sluice-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: sluice
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: sluice-agent}
subjects:
  - {kind: ServiceAccount, name: sluice-agent, namespace: kube-system}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-agent
  namespace: kube-system
  labels:
    app.kubernetes.io/name: sluice
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: sluice
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {"app.kubernetes.io/name":"sluice"}
      annotations: {"prometheus.io/port":"9650","prometheus.io/scrape":"true"}
    spec:
      serviceAccountName: sluice-agent
      priorityClassName: "system-node-critical"
      # The agent must run before the node has a pod network.
      hostNetwork: true
      nodeSelector: {"kubernetes.io/os":"linux"}
      tolerations: [{"operator":"Exists"}]
      containers:
        - name: agent
          image: "localhost/sluice:latest"
          imagePullPolicy: IfNotPresent
          args:
            - --node-name=$(NODE_NAME)
            - --metrics-addr=[$(NODE_IP)]:9650
            - --settings=/etc/sluice/sluice.json
            - --daemonset=$(NAMESPACE)/sluice-agent
            - --install=wrap
            - --pools=/etc/sluice/pools.json
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
          ports:
            - {name: metrics, containerPort: 9650}
          # A burst of pods can starve a node for a while, so the probes are patient.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            periodSeconds: 20
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            timeoutSeconds: 5
            periodSeconds: 5
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            limits: {memory: 256Mi}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]} # the CNI folders are not always root's
          volumeMounts:
            - {name: settings, mountPath: /etc/sluice, readOnly: true}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            - {name: run, mountPath: /run/sluice}
            - {name: log, mountPath: /var/log/sluice}
            # These two tell whether containerd gives each pod more than one config.
            - {name: containerd-conf, mountPath: /etc/containerd, readOnly: true}
            - {name: cni-cache, mountPath: /var/lib/cni, readOnly: true}
            # These three are for pacing: the runtime's plugin socket, the pods' use of the CPU, and what outlasts a reboot.
            - {name: nri, mountPath: /run/nri, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /var/lib/sluice}
      volumes:
        - {name: settings, configMap: {name: sluice}}
        - {name: cni-conf, hostPath: {path: "/etc/cni/net.d", type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: "/opt/cni/bin", type: DirectoryOrCreate}}
        - {name: run, hostPath: {path: /run/sluice, type: DirectoryOrCreate}}
        - {name: log, hostPath: {path: /var/log/sluice, type: DirectoryOrCreate}}
        - {name: containerd-conf, hostPath: {path: /etc/containerd, type: DirectoryOrCreate}}
        - {name: cni-cache, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
        - {name: nri, hostPath: {path: /run/nri, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/sluice, type: DirectoryOrCreate}}
