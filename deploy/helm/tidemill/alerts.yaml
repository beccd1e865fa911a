# Prometheus alert rules for Tidemill. List this file under `rule_files`, and give each scrape job a name that starts
# with "tidemill". The Helm chart installs the same rules, with the selector narrowed to one release.
groups:
  - name: tidemill
    rules:
      - alert: TidemillDown
        # The average also catches a process that keeps restarting.
        expr: avg_over_time(up{job=~"tidemill.*"}[5m]) < 0.5
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} does not answer."
          description: The process is down or keeps restarting, or Prometheus has the wrong token. Read the job's log.

      - alert: TidemillAbsent
        expr: absent(up{job=~"tidemill.*"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: Prometheus finds no Tidemill process to scrape.
          description: On Kubernetes, the pods may be waiting for a node or a volume.

      - alert: TidemillNotRunning
        expr: tidemill_running{job=~"tidemill.*"} == 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.pipeline }} on {{ $labels.instance }} is still starting."
          description: The job may be downloading a large checkpoint, or migrating its state.

      - alert: TidemillTaskRefused
        expr: tidemill_tasks{job=~"tidemill.*", phase="refused"} > 0
        for: 15m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} refuses a task."
          description: The host's operators cannot accept the task's state, so the task waits. Upgrade the host.

      - alert: TidemillTaskParked
        expr: tidemill_tasks{job=~"tidemill.*", phase="parked"} > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} of {{ $labels.job }} has parked a task."
          description: The task keeps failing, and holds back the watermark. `tidemill status` gives the cause.

      - alert: TidemillOutputHeldUp
        expr: tidemill_findings{job=~"tidemill.*", kind=~"outage|slow-checkpoints"} > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The output of {{ $labels.job }} is held up: {{ $labels.kind }}."
          description: A broker or store does not answer, or checkpoints are slow. `tidemill status` says which.

      - alert: TidemillInputMissing
        expr: tidemill_findings{job=~"tidemill.*", kind=~"warning|quiet-input"} > 0
        # A warning that is logged once is a finding for ten minutes.
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} has a lasting finding: {{ $labels.kind }}."
          description: Input is missing or has gone quiet, or another warning persists. `tidemill status` says which.

      - alert: TidemillStateGrowing
        expr: tidemill_findings{job=~"tidemill.*", kind="growing-state"} > 0
        for: 3h
        labels:
          severity: warning
        annotations:
          summary: "The state of {{ $labels.job }} keeps growing."
          description: A state with no TTL will fill the disk. `tidemill status` names it.

      - alert: TidemillFallingBehind
        # The floors ignore the drift of a job that has caught up.
        expr: |
          (deriv(tidemill_source_lag_records{job=~"tidemill.*"}[10m]) > 0
            and tidemill_source_lag_records{job=~"tidemill.*"} > 1000)
          or
          (deriv(tidemill_source_lag_bytes{job=~"tidemill.*"}[10m]) > 0
            and tidemill_source_lag_bytes{job=~"tidemill.*"} > 1e6)
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.job }} is falling behind its source {{ $labels.source }}."
          description: Input arrives faster than the job reads it. `tidemill status` names the bottleneck.

      - alert: TidemillWatermarkBehind
        # Keep this threshold, in seconds, well above the sources' `max_delay`.
        expr: time() - tidemill_watermark_seconds{job=~"tidemill.*"} > 3600
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "The watermark of {{ $labels.pipeline }} is far behind the clock."
          description: Windows close late or not at all, unless this is a backfill. `tidemill status` says what holds it back.

      - alert: TidemillDeadLetters
        expr: |
          increase(tidemill_source_dead_letters_total{job=~"tidemill.*"}[10m]) > 0
          or increase(tidemill_operator_dead_letters_total{job=~"tidemill.*"}[10m]) > 0
          or increase(tidemill_sink_dead_letters_total{job=~"tidemill.*"}[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: "Records of {{ $labels.job }} fail in {{ $labels.source }}{{ $labels.operator }}{{ $labels.sink }}."
          description: Each dead letter gives the record and the cause. The dashboard shows the last 20.

      - alert: TidemillDiskLow
        # The tasks on a cluster's host share one disk.
        expr: |
          min without (task, stage) (tidemill_disk_free_bytes{job=~"tidemill.*"})
          < sum without (task, stage) (tidemill_checkpoint_bytes{job=~"tidemill.*"})
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "The disk of {{ $labels.pipeline }} on {{ $labels.instance }} is nearly full."
          description: The free space is less than the size of the state, so a compaction may not fit.
