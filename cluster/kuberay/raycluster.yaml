# A standing cluster to submit jobs to. Needs KubeRay 1.6 or newer.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: actwise
spec:
  rayVersion: "2.61.0"
  enableInTreeAutoscaling: true # Without it, maxReplicas adds no worker.
  authOptions:
    mode: token
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # The head runs the driver, and no worker.
    template:
      spec:
        securityContext: {fsGroup: 1000}
        containers:
          - name: ray-head
            image: actwise:latest
            env:
              - {name: MLFLOW_TRACKING_URI, value: "http://actwise-mlflow:5000"}
              - {name: MLFLOW_TRACKING_USERNAME, value: admin}
              - name: MLFLOW_TRACKING_PASSWORD
                valueFrom:
                  secretKeyRef: {name: actwise-mlflow, key: password}
            resources:
              limits: {cpu: "4", memory: 16Gi}
            volumeMounts:
              - {name: shared, mountPath: /shared}
        volumes:
          - name: shared
            persistentVolumeClaim: {claimName: actwise-shared}
  workerGroupSpecs:
    - groupName: gpu
      replicas: 0
      minReplicas: 0
      maxReplicas: 8
      rayStartParams: {}
      template:
        spec:
          securityContext: {fsGroup: 1000}
          tolerations:
            - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
          containers:
            - name: ray-worker
              image: actwise:latest
              securityContext:
                capabilities: {add: [IPC_LOCK]} # RDMA pins memory.
              resources:
                # Add the nodes' RDMA devices, such as vpc.amazonaws.com/efa: "32".
                limits: {cpu: "32", memory: 256Gi, nvidia.com/gpu: "8"}
              volumeMounts:
                - {name: shared, mountPath: /shared}
          volumes:
            - name: shared
              persistentVolumeClaim: {claimName: actwise-shared}
