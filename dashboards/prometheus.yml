# On the Ray head:  prometheus --config.file dashboards/prometheus.yml --web.listen-address 127.0.0.1:9090
global:
  scrape_interval: 10s
scrape_configs:
  - job_name: ray
    authorization: # ln -s ~/.ray/auth_token dashboards/ray-token
      credentials_file: ray-token
    file_sd_configs: # The head lists every node's endpoint in this file.
      - files: [/tmp/ray/prom_metrics_service_discovery.json]
        refresh_interval: 10s # The file is a symlink, whose changes Prometheus is not told of.
