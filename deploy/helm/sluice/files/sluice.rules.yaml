groups:
  - name: sluice
    rules:
      - alert: SluiceAddsFailing
        expr: |
          sum without (outcome) (rate(sluice_calls_total{command="ADD", outcome!="ok"}[10m]))
            / sum without (outcome) (rate(sluice_calls_total{command="ADD"}[10m])) > 0.05
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods on {{ $labels.instance }} are failing to get a network.
          description: '{{ $value | humanizePercentage }} of ADDs fail. "sluicectl report --since 1h" on the node lists the causes.'

      - alert: SluiceQueueSlow
        expr: |
          histogram_quantile(0.9, sum without (class) (rate(sluice_queue_wait_seconds_bucket{command="ADD"}[10m]))) > 10
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods on {{ $labels.instance }} wait long for a worker.
          description: 'One ADD in ten waits over {{ $value | humanizeDuration }}. "sluicectl status" on the node shows what holds the workers.'

      - alert: SluiceSubnetNearlyFull
        expr: sluice_subnet_free_addresses / sluice_subnet_addresses < 0.1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The subnet {{ $labels.subnet }} on {{ $labels.instance }} is running out of addresses.
          description: '{{ $value | humanizePercentage }} are free. Lower the node''s pod limit, or give nodes larger subnets.'

      - alert: SluiceOVSUnhealthy
        expr: sluice_ovs_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: The pod network on {{ $labels.instance }} cannot be repaired.
          description: Check that Open vSwitch is running there. The agent's /readyz gives the cause.

      - alert: SluiceNotInForce
        expr: sluice_config_in_force == 0 or sluice_install_backing_off == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Pods on {{ $labels.instance }} do not go through Sluice.
          description: The runtime uses another config, or has none. The agent's /readyz gives the cause.
