# Alert rules for Prometheus. They expect a scrape job named "rowtailor".
# docs/on-call.md says what to do about each.
groups:
  - name: rowtailor
    rules:
      - alert: RowtailorDown
        expr: up{job="rowtailor"} == 0 or absent(up{job="rowtailor"})
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "A Rowtailor process does not answer, and its slot may be keeping WAL."}
      - alert: RowtailorStuck
        expr: rowtailor_alive == 0
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} has been in one step for minutes."}
      - alert: RowtailorOnlyStandbys
        expr: >-
          min by (pipeline, environment)
          (rowtailor_standby * on (job, instance) group_left (pipeline, environment) rowtailor_pipeline_info)
          == 1
        for: 2m
        labels: {severity: critical}
        annotations: {summary: "Every known process of {{ $labels.pipeline }} is standing by."}
      - alert: RowtailorOutage
        expr: rowtailor_outage == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The {{ $labels.side }} of {{ $labels.instance }} is away."}
      - alert: RowtailorLagging
        expr: rowtailor_lag_seconds > 300
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.instance }} is {{ $value | humanizeDuration }} behind."}
      - alert: RowtailorRetainsWal
        expr: rowtailor_retained_wal_bytes > 10e9
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "The slot of {{ $labels.instance }} keeps {{ $value | humanize }}B of WAL."}
      - alert: RowtailorDeadLetters
        expr: rowtailor_dead_letters_waiting > 0
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $value }} dead letters of {{ $labels.instance }} are waiting."}
      - alert: RowtailorTableSetAside
        expr: rowtailor_table_set_aside == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot capture {{ $labels.table }}."}
