# These are cfleet's alert rules for Prometheus. Have it scrape /metrics of every replica and agent, under jobs whose
# names start with `cfleet`. The state `ailing` means degraded: the node or profile is up, but has a problem.
groups:
  - name: cfleet
    rules:
      - alert: CfleetDown
        expr: 'up{job=~"cfleet.*"} == 0'
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} does not answer"}
      - alert: CfleetPostgresUnreachable
        expr: 'cfleet_postgres_up == 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} cannot reach Postgres"}
      - alert: CfleetLoopStuck
        expr: '{__name__=~"cfleet(_agent)?_loops_stuck"} > 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "A loop of {{ $labels.instance }} is stuck; restart it"}
      - alert: CfleetLoopFailing
        expr: 'increase(cfleet_loop_failures_total[5m]) > 5'
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.loop }} of {{ $labels.instance }} keeps failing; see its log"}
      - alert: CfleetPoolExhausted
        expr: 'cfleet_pool_connections{state="awaited"} > 0'
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} waits for connections; raise database.pool_size"}
      - alert: CfleetHeld
        expr: 'max(cfleet_held) == 1'
        for: 30m
        labels: {severity: warning}
        annotations: {summary: "Placement and copying are held; see cfleet cluster resume"}
      - alert: CfleetNodeUnwell
        expr: 'max by (state) (cfleet_nodes{state=~"unreachable|ailing"}) > 0'
        for: 2m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} nodes are {{ $labels.state }}; see cfleet node list"}
      - alert: CfleetQueueStalled
        expr: 'max(cfleet_queue_wait_seconds) > 900 and on () sum(increase(cfleet_placements_total[15m])) == 0'
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Work is queued and none is being placed; see cfleet list --state queued"}
      - alert: CfleetRunUnhealthy
        expr: 'max(cfleet_unhealthy_runs) > 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} runs are not trading; see cfleet list --kind run"}
      - alert: CfleetProfileNotCopying
        expr: 'max by (state) (cfleet_copy_profiles{state=~"unhosted|ailing"}) > 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} copy profiles are {{ $labels.state }}; see cfleet copy list"}
      - alert: CfleetOrderInDoubt
        expr: 'max(cfleet_copy_orders_in_doubt) > 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "{{ $value }} orders are in doubt; check them at the broker"}
      - alert: CfleetCopyingSlow
        expr: 'histogram_quantile(0.9, sum by (le) (rate(cfleet_copy_latency_seconds_bucket[15m]))) > 2.2'
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "One copy in ten takes over 2 s"}
      - alert: CfleetAgentCutOff
        expr: 'cfleet_agent_registered == 0'
        for: 1m
        labels: {severity: critical}
        annotations: {summary: "No coordinator hears {{ $labels.instance }}, so its failover runs will stop"}
      - alert: CfleetAgentDiskLow
        expr: 'cfleet_agent_disk_free_bytes < 2 * 1024 ^ 3'
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} has under 2 GiB free"}
      - alert: CfleetImageDiskLow
        expr: 'cfleet_agent_image_disk_free_bytes < 2 * 1024 ^ 3'
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "Docker's disk on {{ $labels.instance }} has under 2 GiB free"}
      - alert: CfleetCertificateExpiring
        expr: '{__name__=~"cfleet(_agent)?_certificate_expiry_timestamp_seconds"} - time() < 14 * 86400'
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The certificate of {{ $labels.instance }} expires within two weeks"}
      - alert: CfleetNodePoolProblem
        expr: 'max by (pool) (cfleet_node_pool_problem) == 1'
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The pool {{ $labels.pool }} cannot follow the queue; see cfleet node pools"}
