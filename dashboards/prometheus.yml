# Scrapes every node of a Ray cluster. Run Prometheus on the head, as the user that runs Ray.
global:
  scrape_interval: 10s

scrape_configs:
  - job_name: ray
    # Ray answers 401 without the token, and the configuration that it generates has none.
    authorization:
      type: Bearer
      credentials_file: /home/ubuntu/.ray/auth_token
    # The head keeps this list up to date as nodes come and go.
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        refresh_interval: 10s
