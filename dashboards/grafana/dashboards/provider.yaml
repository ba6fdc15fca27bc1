apiVersion: 1
providers:
  - name: actwise
    type: file
    options:
      path: $GF_PATHS_PROVISIONING/dashboards
