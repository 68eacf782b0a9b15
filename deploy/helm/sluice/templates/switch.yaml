{{- $switch := .Values.ovs.switch | default dict -}}
{{- if and (eq .Values.mode "ovs") $switch.enabled -}}
{{- $settings := .Values.ovs.settings | default dict -}}
{{- $image := merge (deepCopy ($switch.image | default dict)) (dict "repository" (printf "%s-switch" .Values.image.repository) "pullPolicy" "IfNotPresent") -}}
{{- $labels := dict "app.kubernetes.io/name" "sluice-switch" -}}
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: sluice-switch
  namespace: {{ .Release.Namespace }}
  labels: {{ toJson $labels }}
  annotations:
    # Running pods need it after the agents have gone. "sluicectl uninstall --cluster --purge" deletes it.
    helm.sh/resource-policy: keep
spec:
  selector:
    matchLabels: {{ toJson $labels }}
  # The new pod starts beside the old one and takes over from it. The old one stands by for a while.
  updateStrategy: {{ toJson ($switch.updateStrategy | default (dict "rollingUpdate" (dict "maxSurge" "10%" "maxUnavailable" 0))) }}
  minReadySeconds: 10
  template:
    metadata:
      labels: {{ toJson (merge (deepCopy $labels) ($switch.podLabels | default dict)) }}
      {{- with $switch.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      automountServiceAccountToken: false
      priorityClassName: system-node-critical
      hostNetwork: true
      # The plugins on the node look its daemons up by their process IDs.
      hostPID: true
      {{- include "sluice.placement" (list $switch .Values.startupTaint) | nindent 6 }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets: {{ toJson . }}
      {{- end }}
      containers:
        - name: switch
          image: {{ include "sluice.image" (list $image .Chart) | quote }}
          imagePullPolicy: {{ $image.pullPolicy }}
          args:
            - --datapath={{ $settings.datapath | default "system" }}
            {{- with $settings.ovsRunDir }}
            - {{ printf "--run-dir=%s" . | quote }}
            {{- end }}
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
          resources: {{ toJson ($switch.resources | default (dict "requests" (dict "cpu" "200m" "memory" "128Mi"))) }}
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
{{- end }}
