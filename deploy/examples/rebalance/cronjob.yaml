apiVersion: batch/v1
kind: CronJob
metadata:
  name: rebalance
spec:
  # The window: 02:00 to 05:00. The two deadlines end each run within five minutes
  # of its time, so one that was missed or held up moves nothing later.
  schedule: "*/10 2-4 * * *"
  timeZone: Etc/UTC
  startingDeadlineSeconds: 60
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      activeDeadlineSeconds: 240
      backoffLimit: 0
      template:
        spec:
          serviceAccountName: rebalance
          restartPolicy: Never
          terminationGracePeriodSeconds: 1
          containers:
            - name: descheduler
              image: descheduler
              imagePullPolicy: IfNotPresent
              command: [/bin/descheduler, --policy-config-file=/policy/policy.yaml, --v=1]
              resources:
                requests: {cpu: 50m, memory: 128Mi}
              securityContext:
                allowPrivilegeEscalation: false
                capabilities: {drop: [ALL]}
                readOnlyRootFilesystem: true
                runAsNonRoot: true
                seccompProfile: {type: RuntimeDefault}
              volumeMounts:
                - {name: policy, mountPath: /policy}
          volumes:
            - name: policy
              configMap: {name: rebalance}
