# Prometheus alerts for gateways that are scraped as the job "ringgate".
# The thresholds are judgement, not measurement: fit them to your traffic.
groups:
  - name: ringgate
    rules:
      - alert: RinggateDown
        expr: up{job="ringgate"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer on its admin port. See its log, and `ringgate doctor`."

      - alert: RinggateCannotWrite
        expr: ringgate_ready == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} cannot write to Kafka. `ringgate doctor` tells why."

      # Their clients were answered 202 and will not send them again, so one is too many.
      - alert: RinggateLostBufferedRecords
        expr: increase(ringgate_buffered_records_lost_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "Kafka refused records that {{ $labels.instance }} had buffered. Its log has the cause."

      - alert: RinggateRecordsFailing
        expr: >
          sum by (topic) (rate(ringgate_records_total{outcome!="written"}[5m]))
          / sum by (topic) (rate(ringgate_records_total[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1 % of the records for {{ $labels.topic }} fail. Check its leaders, ACLs and size limit."

      - alert: RinggateRefusingRequests
        expr: >
          sum by (instance) (rate(ringgate_requests_total{status=~"429|503"}[5m]))
          / sum by (instance) (rate(ringgate_requests_total[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} turns over 5 % of requests away. Check its memory budget, quotas and Kafka."

      - alert: RinggateRefusingConnections
        expr: rate(ringgate_connections_refused_total[5m]) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is at its connection limit. Raise `limits.connections`, or add gateways."

      - alert: RinggateMemoryNearlySpent
        expr: ringgate_memory_used_bytes / ringgate_memory_budget_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} will soon answer 429. Kafka is slow, or `memory` is too small."

      # One core is enough to add latency, since a connection stays on its core.
      - alert: RinggateCoreSaturated
        expr: max by (instance) (rate(ringgate_core_busy_seconds_total[5m])) > 0.85
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "A core of {{ $labels.instance }} is over 85 % busy. Add cores or gateways."

      - alert: RinggateSlow
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(ringgate_request_duration_seconds_bucket[5m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The p99 of {{ $labels.instance }} is over a second. Compare it with the brokers' latency."

      - alert: RinggatePartitionsStalled
        expr: ringgate_stalled_partitions > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Some partitions take no records from {{ $labels.instance }}. Check their leaders and replicas."
