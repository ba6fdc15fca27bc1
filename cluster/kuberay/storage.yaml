# Shards and runs. The storage class must let many nodes write, such as NFS, Filestore or EFS.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: actwise-shared
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 200Gi
