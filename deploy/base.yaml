# The namespace, which admits only unprivileged pods, and the volume that holds all results.
apiVersion: v1
kind: Namespace
metadata:
  name: gpuchar
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: results
  namespace: gpuchar
spec:
  storageClassName: the-class
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 100Gi}
