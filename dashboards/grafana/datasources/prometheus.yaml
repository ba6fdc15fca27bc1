apiVersion: 1
datasources:
  - name: actwise
    uid: actwise
    type: prometheus
    access: proxy
    url: http://127.0.0.1:9090
