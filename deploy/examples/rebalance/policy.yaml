apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
maxNoOfPodsToEvictPerNode: 10
profiles:
  - name: rebalance
    pluginConfig:
      - name: DefaultEvictor
        args:
          namespaceLabelSelector:
            matchLabels:
              rebalance: enabled
          # Only if another node has room for the pod, and would take it.
          nodeFit: true
          # As long as the window, so that a pod which comes back is not evicted again.
          minPodAge: 3h
      - name: LowNodeUtilization
        args:
          # From nodes above the average to nodes below it, each by this many
          # percent of a node's maxPods: about two pods of the usual 110.
          useDeviationThresholds: true
          thresholds:
            pods: 2
          targetThresholds:
            pods: 2
    plugins:
      balance:
        enabled:
          - LowNodeUtilization
