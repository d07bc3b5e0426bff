# Every daemon of a project reports all of its tasks, so the rules take the greatest, and alert once.
groups:
  - name: lakehouse
    rules:
      - alert: LakehouseDown
        expr: up{job="lakehouse"} == 0 or absent(up{job="lakehouse"})
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: lakehouse cannot be scraped.
          description: While it is down, its sources keep their logs. If it is up, check the scrape's token.

      - alert: LakehouseHasNoTasks
        expr: up{job="lakehouse"} == 1 unless on (job, instance) lakehouse_task_running
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} reports no tasks."
          description: No onboarding is prepared, or the landing zone cannot be read. See lakehouse status.

      - alert: LakehouseTaskStopped
        expr: max by (onboarding, task) (lakehouse_task_running) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.task }} is stopped."
          description: lakehouse status says why. Start it from the dashboard, or with lakehouse run.

      - alert: LakehouseTaskFailing
        expr: max by (onboarding, task) (lakehouse_task_error) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.task }} keeps failing."
          description: lakehouse status has the cause and the remedy.

      - alert: LakehouseDatasetInError
        expr: max by (onboarding, dataset) (lakehouse_dataset_error) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} of {{ $labels.onboarding }} is in error or suspended."
          description: Follow the remedy in lakehouse status, then run lakehouse resume.

      # A dataset in error has an alert of its own, and would hide the others falling behind.
      # A change may wait for one commit interval with nothing wrong. With no CDC, an onboarding has none.
      - alert: LakehouseLagging
        expr: >-
          max by (onboarding) (lakehouse_dataset_lag_seconds unless lakehouse_dataset_error == 1) > 900
          unless max by (onboarding) (lakehouse_dataset_lag_seconds unless lakehouse_dataset_error == 1)
          <= 900 + max by (onboarding) (lakehouse_task_commit_interval_seconds)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.onboarding }} is {{ $value | humanizeDuration }} behind its source."
          description: lakehouse status shows which datasets, and what they wait for.

      - alert: LakehouseSourceRetainsLog
        expr: max by (onboarding) (lakehouse_task_retained_log_bytes) > 10e9
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "The source of {{ $labels.onboarding }} retains {{ $value | humanize }}B of log."
          description: Its disk may fill. Start or mend the landing task, or run lakehouse teardown.

      - alert: LakehouseVerificationFailed
        expr: max by (onboarding, dataset) (lakehouse_dataset_verification_failed) == 1
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.dataset }} of {{ $labels.onboarding }} differs from its source."
          description: Run lakehouse verify --repair.

      - alert: LakehouseOnboardingUnknown
        expr: lakehouse_onboardings_unknown > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has an onboarding that is unprepared, or whose landing zone is out of reach."
          description: Run lakehouse status for the cause.

      - alert: LakehouseProjectFileRefused
        expr: lakehouse_project_file_valid == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} refused an edit to its project file."
          description: It goes on with the old one, but may not start again. Its log has the mistake.

      - alert: LakehouseUnusedSlot
        expr: max(lakehouse_problems{kind="removed_onboarding"}) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: An onboarding that was removed has left its replication slot.
          description: Its source's disk may fill. lakehouse status gives the teardown command.

      - alert: LakehouseLakeUnusable
        expr: lakehouse_problems{kind="lake"} > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a full disk, or cannot list its landing zone."
          description: lakehouse status says which.

      # Every kind that no rule above covers, so that a new kind is not missed.
      - alert: LakehouseProblem
        expr: >-
          max by (kind) (lakehouse_problems{kind!~"lake|onboarding|unprepared|project_file|removed_onboarding|task|task_stopped|retained_log|waiting|lag|dataset|suspended|different|mirror_dataset"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "lakehouse has {{ $value }} problems of the kind {{ $labels.kind }}."
          description: lakehouse status has each one's cause and remedy.
