# For one cluster. With several, add `by` and their label to each `max` and `sum`.

groups:
  - name: sinter
    rules:
      - alert: SinterHasNoLeader
        expr: max(sinter_leader) == 0 or absent(sinter_leader)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No coordinator leads, so no job moves.
          description: Check that the coordinators run and reach etcd and their work folder.

      - alert: SinterProofFailed
        expr: sum(increase(sinter_proof_failures_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: A rewritten file did not read back as it was written. It was not committed.
          description: Find the worker in the job's groups, and check its machine and the store.

      - alert: SinterCommitInDoubt
        expr: sum(increase(sinter_jobs_ended_total{outcome="in-doubt"}[1h])) > 0
        labels: {severity: critical}
        annotations:
          summary: A job could not learn whether its commit landed. All its files were kept.
          description: Read the job's error, and check the catalog.

      - alert: SinterHasNoWorkers
        expr: max(sinter_backlog_tasks) > 0 and max(sinter_worker_slots) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Tasks wait, and no worker has joined.
          description: Start workers, or check their token and addresses.

      - alert: SinterJobsFail
        expr: sum(increase(sinter_jobs_ended_total{outcome="failed"}[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: Several jobs have failed within half an hour.
          description: The dashboard lists them with their causes.

      - alert: SinterTablesNeedAttention
        expr: max(sinter_tables{state=~"broken|damaged|at-risk|stopped|failing"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A table is unreadable or damaged, would miss its purge deadline, keeps failing, or was stopped by its breaker.
          description: "`sinter tables list` says which and why."

      - alert: SinterPatternMatchesNothing
        expr: max(sinter_unmatched_patterns) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A pattern in the config file matches no table, so it may be misspelled.
          description: "`sinter tables list` names it."

      - alert: SinterFallsBehind
        expr: max(sinter_due_age_seconds) > 6 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: A partition has been due for over 6 hours.
          description: Add workers, or raise the budget. Tables that are paused or only observed count too.

      - alert: SinterConfigRefused
        expr: max(sinter_config_refused) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The config file has a mistake. A restart would fail.
          description: The coordinator's log names the line.

      - alert: SinterStateIsSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(sinter_state_write_seconds_bucket[10m]))) > 1
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Writes of the state take over a second, and every lease waits for one.
          description: Check etcd's disks and network.
