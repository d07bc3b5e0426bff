rule_files: [alerts.yml]
scrape_configs:
  # The alert rules look for this name.
  - job_name: lakehouse
    scrape_interval: 15s
    authorization:
      # Holds LAKEHOUSE_TOKEN.
      credentials_file: /etc/prometheus/lakehouse-token
    static_configs:
      - targets: ["localhost:8470"]
