# An MLflow server behind basic authentication, reachable only within the cluster. First:
#   kubectl create secret generic actwise-mlflow \
#     --from-literal=password="$(openssl rand -hex 24)" --from-literal=key="$(openssl rand -hex 24)"
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: actwise-mlflow
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 20Gi
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: actwise-mlflow
spec:
  strategy:
    type: Recreate # SQLite has one writer.
  selector:
    matchLabels: {app: actwise-mlflow}
  template:
    metadata:
      labels: {app: actwise-mlflow}
    spec:
      securityContext: {fsGroup: 1000}
      containers:
        - name: mlflow
          image: actwise:latest
          workingDir: /mlflow # The accounts' database is kept here too.
          command:
            - mlflow
            - server
            - --app-name=basic-auth
            - --host=0.0.0.0
            - --port=5000
            - --allowed-hosts=actwise-mlflow:5000,localhost:*,127.0.0.1:*
            - --backend-store-uri=sqlite:////mlflow/mlflow.db
            - --artifacts-destination=/mlflow/artifacts
          env:
            - name: MLFLOW_AUTH_ADMIN_PASSWORD
              valueFrom:
                secretKeyRef: {name: actwise-mlflow, key: password}
            - name: MLFLOW_FLASK_SERVER_SECRET_KEY
              valueFrom:
                secretKeyRef: {name: actwise-mlflow, key: key}
          readinessProbe:
            tcpSocket: {port: 5000}
          volumeMounts:
            - {name: store, mountPath: /mlflow}
      volumes:
        - name: store
          persistentVolumeClaim: {claimName: actwise-mlflow}
---
apiVersion: v1
kind: Service
metadata:
  name: actwise-mlflow
spec:
  selector: {app: actwise-mlflow}
  ports:
    - port: 5000
