# For `promtool test rules`.
rule_files: [../packaging/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'cfleet_copy_orders_in_doubt{instance="a"}', values: 0 2x5}
      - {series: 'cfleet_copy_orders_in_doubt{instance="b"}', values: 0 2x5}
      - {series: 'cfleet_queue_wait_seconds{instance="a"}', values: 1000x60}
      - {series: 'cfleet_placements_total{instance="a"}', values: 0+1x30 30x30}
      - {series: 'cfleet_certificate_expiry_timestamp_seconds{instance="a"}', values: 1210800x60}
    alert_rule_test:
      - {eval_time: 25m, alertname: CfleetCertificateExpiring, exp_alerts: []}
      - eval_time: 35m
        alertname: CfleetCertificateExpiring
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: The certificate of a expires within two weeks}
      - {eval_time: 1m, alertname: CfleetOrderInDoubt, exp_alerts: []}
      - eval_time: 3m
        alertname: CfleetOrderInDoubt
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: 2 orders are in doubt; check them at the broker}
      - {eval_time: 30m, alertname: CfleetQueueStalled, exp_alerts: []}
      - eval_time: 55m
        alertname: CfleetQueueStalled
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: Work is queued and none is being placed; see cfleet list --state queued}
