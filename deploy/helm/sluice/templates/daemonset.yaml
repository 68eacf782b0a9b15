{{- /* deploy/base and deploy/overlays give the reasons for all of this. A test keeps the two alike. */ -}}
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
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 10%
  template:
    metadata:
      labels: {{- include "sluice.labels" . | nindent 8 }}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "9650"
    spec:
      serviceAccountName: sluice-agent
      priorityClassName: system-node-critical
      hostNetwork: true
      {{- if $ovs }}
      hostPID: true
      {{- end }}
      tolerations:
        - operator: Exists
      nodeSelector: {{ toJson .Values.nodeSelector }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: agent
          image: {{ printf "%s:%s" .Values.image.repository (toJson .Values.image.tag | trimAll "\"") | quote }}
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
            limits: {memory: {{ ternary "1Gi" "256Mi" $ovs }}}
          {{- end }}
          securityContext:
            runAsUser: 0
            readOnlyRootFilesystem: true
            {{- if $ovs }}
            privileged: true
            {{- else }}
            allowPrivilegeEscalation: false
            seccompProfile: {type: RuntimeDefault}
            capabilities: {drop: [ALL], add: [DAC_OVERRIDE]}
            {{- end }}
          volumeMounts:
            - {name: settings, mountPath: /etc/sluice, readOnly: true}
            - {name: cni-conf, mountPath: /etc/cni/net.d}
            - {name: cni-bin, mountPath: /opt/cni/bin}
            {{- if $ovs }}
            - {name: run, mountPath: /run, mountPropagation: HostToContainer}
            {{- else }}
            - {name: run, mountPath: /run/sluice}
            {{- end }}
            - {name: log, mountPath: /var/log/sluice}
            - {name: containerd-conf, mountPath: /etc/containerd, readOnly: true}
            - {name: cni-cache, mountPath: /var/lib/cni, readOnly: true}
            - {name: nri, mountPath: /run/nri, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /var/lib/sluice}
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
