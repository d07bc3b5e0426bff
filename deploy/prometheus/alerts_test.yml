# promtool test rules alerts_test.yml
rule_files: [alerts.yml]
tests:
  - name: a healthy daemon and short faults alert nobody
    interval: 1m
    input_series:
      - {series: 'up{job="lakehouse", instance="a"}', values: 1 0x2 1x20}
      - {series: 'lakehouse_project_file_valid{job="lakehouse", instance="a"}', values: 1 0x2 1x20}
      - {series: 'lakehouse_task_running{job="lakehouse", instance="a", task="t"}', values: 1 0x2 1x20}
      - {series: 'lakehouse_task_error{task="t"}', values: 0 1x2 0x20}
      - {series: 'lakehouse_task_retained_log_bytes{task="t"}', values: 0 11e9x2 9e9x20}
      - {series: 'lakehouse_dataset_error{dataset="d"}', values: 0 1x2 0x20}
      - {series: 'lakehouse_dataset_lag_seconds{dataset="e"}', values: 0 1000x2 899x20}
      - {series: 'lakehouse_dataset_lag_seconds{onboarding="many", dataset="f"}', values: 1000x23}
      - {series: 'lakehouse_task_commit_interval_seconds{onboarding="many", task="s"}', values: 795x23}
      - {series: 'lakehouse_dataset_verification_failed{dataset="d"}', values: 0x23}
      - {series: 'lakehouse_problems{kind="dropped"}', values: 0 1x2 0x20}
      - {series: 'lakehouse_problems{kind="lag"}', values: 1x23}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[30m])', eval_time: 20m, exp_samples: []}

  - name: each lasting fault alerts once, though two daemons report it
    interval: 1m
    input_series:
      - {series: 'up{job="lakehouse", instance="a"}', values: 1x20}
      - {series: 'up{job="lakehouse", instance="down"}', values: 0x20}
      - {series: 'up{job="lakehouse", instance="empty"}', values: 1x20}
      - {series: 'lakehouse_project_file_valid{instance="a"}', values: 0x20}
      - {series: 'lakehouse_onboardings_unknown{instance="a"}', values: 1x20}
      - {series: 'lakehouse_task_running{job="lakehouse", instance="a", onboarding="shop", task="t"}', values: 0x20}
      - {series: 'lakehouse_task_running{job="lakehouse", instance="b", onboarding="shop", task="t"}', values: 0x20}
      - {series: 'lakehouse_task_error{onboarding="shop", task="t"}', values: 1x20}
      - {series: 'lakehouse_task_retained_log_bytes{onboarding="shop", task="t"}', values: 11e9x20}
      - {series: 'lakehouse_dataset_error{instance="a", onboarding="shop", dataset="d"}', values: 1x20}
      - {series: 'lakehouse_dataset_error{instance="b", onboarding="shop", dataset="d"}', values: 1x20}
      - {series: 'lakehouse_dataset_verification_failed{onboarding="shop", dataset="d"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="a", kind="lake"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="a", kind="task"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="a", kind="removed_onboarding"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="b", kind="removed_onboarding"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="a", kind="left_cdc"}', values: 1x20}
      - {series: 'lakehouse_problems{instance="b", kind="left_cdc"}', values: 1x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="LakehouseDown"}', value: 1}
          - {labels: '{alertname="LakehouseHasNoTasks"}', value: 1}
          - {labels: '{alertname="LakehouseTaskStopped"}', value: 1}
          - {labels: '{alertname="LakehouseTaskFailing"}', value: 1}
          - {labels: '{alertname="LakehouseDatasetInError"}', value: 1}
          - {labels: '{alertname="LakehouseSourceRetainsLog"}', value: 1}
          - {labels: '{alertname="LakehouseVerificationFailed"}', value: 1}
          - {labels: '{alertname="LakehouseOnboardingUnknown"}', value: 1}
          - {labels: '{alertname="LakehouseProjectFileRefused"}', value: 1}
          - {labels: '{alertname="LakehouseUnusedSlot"}', value: 1}
          - {labels: '{alertname="LakehouseLakeUnusable"}', value: 1}
          - {labels: '{alertname="LakehouseProblem"}', value: 1}

  - name: lag is that of the slowest dataset that is not in error
    interval: 1m
    input_series:
      - {series: 'lakehouse_dataset_error{onboarding="shop", dataset="broken"}', values: 1x10}
      - {series: 'lakehouse_dataset_error{onboarding="shop", dataset="slow"}', values: 0x10}
      - {series: 'lakehouse_dataset_lag_seconds{onboarding="shop", dataset="broken"}', values: 9000x10}
      - {series: 'lakehouse_dataset_lag_seconds{onboarding="shop", dataset="slow"}', values: 1200x10}
    alert_rule_test:
      - alertname: LakehouseLagging
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, onboarding: shop}
            exp_annotations:
              summary: shop is 20m 0s behind its source.
              description: lakehouse status shows which datasets, and what they wait for.

  - name: a daemon that service discovery has lost is down
    interval: 1m
    input_series:
      - {series: 'up{job="another"}', values: 1x10}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples:
          - {labels: '{alertname="LakehouseDown"}', value: 1}
