{{- $ovs := eq .Values.mode "ovs" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "sluice.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "sluice.labels" . | nindent 6 }}
  {{- with .Values.updateStrategy }}
  updateStrategy: {{ toJson . }}
  {{- else }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  {{- end }}
  template:
    metadata:
      labels: {{ toJson (merge (include "sluice.labels" . | fromYaml) (.Values.podLabels | default dict)) }}
      annotations: {{ toJson (merge (deepCopy (.Values.podAnnotations | default dict)) (dict "prometheus.io/scrape" "true" "prometheus.io/port" "9650")) }}
    spec:
      serviceAccountName: sluice-agent
      priorityClassName: {{ .Values.priorityClassName | default "system-node-critical" | quote }}
      # The agent must run before the node has a pod network.
      hostNetwork: true
      {{- if $ovs }}
      # An ovs-vswitchd that is slow to answer may be busy or hung. Its entry in /proc tells which.
      hostPID: true
      {{- end }}
      {{- include "sluice.placement" (list .Values .Values.startupTaint) | nindent 6 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ include "sluice.image" (list .Values.image .Chart) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - --node-name=$(NODE_NAME)
            - --metrics-addr=[$(NODE_IP)]:9650
            - --settings=/etc/sluice/sluice.json
            - --daemonset=$(NAMESPACE)/sluice-agent
            - --install={{ .Values.mode }}
            {{- if $ovs }}
            - --ovs-settings=/etc/sluice/sluice-ovs.json
            {{- if .Values.ovs.networkPolicy }}
            - --network-policy
            {{- end }}
            {{- end }}
            - --pools=/etc/sluice/pools.json
            {{- with .Values.startupTaint }}
            - --remove-taint={{ . }}
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: NODE_IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
            - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
            - {name: NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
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
          {{- with .Values.resources }}
          resources: {{ toJson . }}
          {{- else }}
          resources:
            requests: {cpu: 20m, memory: 64Mi}
            {{- if $ovs }}
            # For policies it keeps a little of every pod in the cluster.
            {{- end }}
            limits: {memory: {{ ternary "1Gi" "256Mi" $ovs }}}
          {{- end }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $ovs }}
            # Repair sets the node's network sysctls, which only a privileged container may write.
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]} # the CNI folders are not always root's
            {{- end }}
          volumeMounts:
            - {name: settings, mountPath: /etc/sluice, readOnly: true}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            {{- if $ovs }}
            # All of /run: Open vSwitch's folder there may be removed and made again when it
            # restarts, and a mount of that folder alone would keep showing the old one.
            - {name: run, mountPath: /run, mountPropagation: HostToContainer}
            {{- else }}
            - {name: run, mountPath: /run/sluice}
            {{- end }}
            - {name: log, mountPath: /var/log/sluice}
            # These two tell whether containerd gives each pod more than one config.
            - {name: containerd-conf, mountPath: /etc/containerd, readOnly: true}
            - {name: cni-cache, mountPath: /var/lib/cni, readOnly: true}
            # These three are for pacing: the runtime's plugin socket, the pods' use of the CPU, and what outlasts a reboot.
            - {name: nri, mountPath: /run/nri, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /var/lib/sluice}
            {{- range .Values.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - {name: settings, configMap: {name: {{ include "sluice.configMap" . }}}}
        - {name: cni-conf, hostPath: {path: {{ quote .Values.cni.confDir }}, type: DirectoryOrCreate}}
        - {name: cni-bin, hostPath: {path: {{ quote .Values.cni.binDir }}, type: DirectoryOrCreate}}
        {{- if $ovs }}
        - {name: run, hostPath: {path: /run, type: Directory}}
        {{- else }}
        - {name: run, hostPath: {path: /run/sluice, type: DirectoryOrCreate}}
        {{- end }}
        - {name: log, hostPath: {path: /var/log/sluice, type: DirectoryOrCreate}}
        - {name: containerd-conf, hostPath: {path: /etc/containerd, type: DirectoryOrCreate}}
        - {name: cni-cache, hostPath: {path: /var/lib/cni, type: DirectoryOrCreate}}
        - {name: nri, hostPath: {path: /run/nri, type: DirectoryOrCreate}}
        - {name: cgroups, hostPath: {path: /sys/fs/cgroup, type: Directory}}
        - {name: state, hostPath: {path: /var/lib/sluice, type: DirectoryOrCreate}}
        {{- range .Values.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
