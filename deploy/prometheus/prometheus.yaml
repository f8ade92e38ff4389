# For compose.yaml.

global:
  scrape_interval: 5s
  evaluation_interval: 5s

rule_files: [alerts.yaml]

scrape_configs:
  - job_name: sinter-coordinator
    static_configs:
      - targets: ["coordinator-1:7451", "coordinator-2:7451"]

  # The name has an address for each worker.
  - job_name: sinter-worker
    dns_sd_configs:
      - {names: [worker], type: A, port: 7451, refresh_interval: 5s}
