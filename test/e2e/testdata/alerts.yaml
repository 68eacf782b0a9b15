# Each alert fires for the node that is in trouble, and not for the one beside it.
rule_files: [../../../deploy/alerts/sluice.rules.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'sluice_calls_total{instance="bad",command="ADD",outcome="ok"}', values: 0+9x40}
      - {series: 'sluice_calls_total{instance="bad",command="ADD",outcome="timeout"}', values: 0+1x40}
      - {series: 'sluice_calls_total{instance="good",command="ADD",outcome="ok"}', values: 0+99x40}
      - {series: 'sluice_calls_total{instance="good",command="ADD",outcome="error"}', values: 0+1x40}
      - {series: 'sluice_calls_total{instance="good",command="DEL",outcome="error"}', values: 0+50x40}
      - {series: 'sluice_calls_total{instance="idle",command="ADD",outcome="error"}', values: 3+0x40}
      - {series: 'sluice_queue_wait_seconds_bucket{instance="bad",command="ADD",class="burstable",le="10"}', values: 0+5x40}
      - {series: 'sluice_queue_wait_seconds_bucket{instance="bad",command="ADD",class="burstable",le="30"}', values: 0+10x40}
      - {series: 'sluice_queue_wait_seconds_bucket{instance="bad",command="ADD",class="burstable",le="+Inf"}', values: 0+10x40}
      - {series: 'sluice_queue_wait_seconds_bucket{instance="good",command="ADD",class="burstable",le="10"}', values: 0+10x40}
      - {series: 'sluice_queue_wait_seconds_bucket{instance="good",command="ADD",class="burstable",le="+Inf"}', values: 0+10x40}
      - {series: 'sluice_subnet_free_addresses{instance="bad",subnet="10.128.0.0/24"}', values: 20+0x40}
      - {series: 'sluice_subnet_addresses{instance="bad",subnet="10.128.0.0/24"}', values: 253+0x40}
      - {series: 'sluice_subnet_free_addresses{instance="good",subnet="10.128.1.0/24"}', values: 100+0x40}
      - {series: 'sluice_subnet_addresses{instance="good",subnet="10.128.1.0/24"}', values: 253+0x40}
      - {series: 'sluice_ovs_healthy{instance="bad"}', values: 0+0x40}
      - {series: 'sluice_ovs_healthy{instance="good"}', values: 1+0x29 0 1+0x9}
      - {series: 'sluice_config_in_force{instance="bad"}', values: 0+0x40}
      - {series: 'sluice_config_in_force{instance="good"}', values: 1+0x40}
      - {series: 'sluice_install_backing_off{instance="bad"}', values: 1+0x40}
      - {series: 'sluice_install_backing_off{instance="good"}', values: 0+0x40}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="SluiceAddsFailing",instance="bad"}', value: 1}
          - {labels: '{alertname="SluiceQueueSlow",instance="bad"}', value: 1}
          - {labels: '{alertname="SluiceSubnetNearlyFull",instance="bad"}', value: 1}
          - {labels: '{alertname="SluiceOVSUnhealthy",instance="bad"}', value: 1}
          - {labels: '{alertname="SluiceNotInForce",instance="bad"}', value: 1}
