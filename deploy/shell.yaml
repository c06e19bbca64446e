# A pod in which to run gpuchar on the results, and from which to copy them. It has no GPU, and ends after eight hours.
apiVersion: v1
kind: Pod
metadata:
  name: shell
  namespace: gpuchar
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  shareProcessNamespace: true # so that sleep is not process 1, which ignores signals and must reap orphans
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: gpuchar
      image: gpuchar
      workingDir: /data
      command: [sleep, 8h]
      resources:
        requests: {cpu: 100m, memory: 1Gi}
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: results, mountPath: /data}
        - {name: tmp, mountPath: /tmp}
  volumes:
    - {name: results, persistentVolumeClaim: {claimName: results}}
    - {name: tmp, emptyDir: {}}
